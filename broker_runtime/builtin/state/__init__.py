"""A solution's `state` in S3. Only the connector reads and writes it."""
