"""The steps of `run` and `up` that only a book or a channel has."""
