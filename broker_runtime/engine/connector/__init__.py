"""The connector: it starts a run, takes its checkpoints, orders recovery and holds the verdict."""
