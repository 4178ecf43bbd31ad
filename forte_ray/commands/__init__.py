"""A file for each command: check the options, compose stages, return a summary."""
