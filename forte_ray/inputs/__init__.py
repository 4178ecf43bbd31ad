"""Sources to files to rows."""
