"""Docker Compose and Swarm, which share a file format and an engine."""
