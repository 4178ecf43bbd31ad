"""What is said about each image of a set: its class, its split, its side files and its rows in tables."""
