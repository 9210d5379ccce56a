"""Reading files with positions, and the one model that every front end fills."""
