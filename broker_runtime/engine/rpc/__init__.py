"""Each component's plain typed RPC, with standard health and reflection."""
