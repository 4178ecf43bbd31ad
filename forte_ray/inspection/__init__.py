"""The steps of `inspect`, which compares a set with itself."""
