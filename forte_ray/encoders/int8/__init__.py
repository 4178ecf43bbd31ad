"""A vision transformer's blocks with 8-bit integer products."""
