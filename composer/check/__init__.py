"""Checks a model against its bricks, plugins and data, and derives what running it takes."""
