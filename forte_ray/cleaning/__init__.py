"""What `audit` and `inspect` share: clusters of copies, what becomes of each, and the rows that a report shows."""
