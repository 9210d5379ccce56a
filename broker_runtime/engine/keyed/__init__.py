"""What stands behind a KeyedState: its tables, their store on this machine, and their log at the connector."""
