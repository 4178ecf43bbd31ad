"""A verdict for each MRI scan, from the embeddings of its slices."""
