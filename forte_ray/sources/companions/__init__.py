"""The files that are no images themselves, but belong to some or describe them."""
