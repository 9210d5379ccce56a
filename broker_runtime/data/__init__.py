"""What members agree on: types, their encoding, and the blueprint."""
