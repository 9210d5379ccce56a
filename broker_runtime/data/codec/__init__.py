"""How packets are written on a link, as rows or as columns, and read back in the form that a brick wants."""
