"""Write an archive or a table again, with only the chosen rows."""
