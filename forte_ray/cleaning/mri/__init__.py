"""A row for each scan, beside the rows of its slices."""
