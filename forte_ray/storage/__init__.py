"""Local paths and stores, the model folder and run outputs."""
