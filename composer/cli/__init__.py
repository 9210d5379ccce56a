"""The `compose` command: thin, over the workflows."""
