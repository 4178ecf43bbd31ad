"""From the addresses that a user gives to rows: ``list_files``, then ``classify_files``, then ``plan_reads``."""
