"""Each operation's options, declared once.

Flags, validation, Python signatures and docstrings, a run's identity and the reference page all come from these
declarations. Importing them is cheap, so that `--help` is instant.
"""
