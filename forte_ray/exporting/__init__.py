"""Copy the chosen rows of a source, with the tables that describe them."""
