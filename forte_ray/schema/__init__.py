"""What an input is: its encoders' specs, its embeddings' record, and where it came from."""
