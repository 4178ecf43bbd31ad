"""Sources of rows: image folders and Parquet; bytes to pixels."""
