"""One module or package for each kind of database, which names its class DATABASE."""
