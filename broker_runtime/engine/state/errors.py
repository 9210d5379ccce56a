class Unsaveable(Exception):
    """Its text names what cannot be saved, and why."""
