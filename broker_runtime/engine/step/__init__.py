"""Finding a brick in the user's code, and reading how it wants to be called."""
