"""Ray Data stages: read, encode, search and write."""
