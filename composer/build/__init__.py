"""From a plan to .proto files, wrappers and images."""
