"""Runs components, moves their packets, and recovers from crashes. It imports none of its extensions."""
