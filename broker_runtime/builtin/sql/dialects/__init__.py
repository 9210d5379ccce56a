"""One module for each kind of database, which names its class DATABASE."""
