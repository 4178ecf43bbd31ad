"""Sources of rows: image files, tars, Parquet, lists of paths and MRI; bytes to pixels."""
