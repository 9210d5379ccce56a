"""Pictures of a blueprint."""
