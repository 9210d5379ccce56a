"""The types that packets have, and every conversion between them."""
