"""What a Pyleus component imports."""
