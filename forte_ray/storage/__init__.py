"""Local and S3 paths, the model folder and run outputs."""
