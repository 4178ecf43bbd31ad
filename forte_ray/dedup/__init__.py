"""Find the rows that show one picture."""
