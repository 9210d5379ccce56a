"""The `compose` command: thin, over the workflows. Each command imports its work when it runs, to start quickly."""
