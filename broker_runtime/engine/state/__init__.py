"""A brick's state, found and saved without an API."""
