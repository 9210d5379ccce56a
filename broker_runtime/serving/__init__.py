"""Requests and models: the endpoint that answers callers, and other people's gRPC models as components."""
