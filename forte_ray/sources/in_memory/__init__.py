"""Rows from Python's objects and from the server's uploads."""
