"""How packets and orders travel between the members of a run."""
