"""FAISS shards that give exact neighbours and ball counts."""
