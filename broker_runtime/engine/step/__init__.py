"""The one way to run a brick. A `Step` takes packets and writes to an `Output`, and knows no gRPC or process."""
