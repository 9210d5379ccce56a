"""A solution as processes on this machine."""
