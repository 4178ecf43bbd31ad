"""Earlier runs, and lists of their rows, as sources."""
