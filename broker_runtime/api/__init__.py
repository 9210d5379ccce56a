"""What brick and plugin authors import."""
