"""The one runner: a process that hosts one replica of a brick, a broker or a sink."""
