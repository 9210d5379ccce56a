"""A `service` component: our member, which calls someone else's gRPC model."""
