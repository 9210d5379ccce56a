"""What the brokers and sinks that reach over a network share."""
