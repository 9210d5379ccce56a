"""The ready-made bricks. `catalogue` lists them."""
