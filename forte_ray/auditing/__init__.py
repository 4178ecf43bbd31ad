"""The steps of `audit`, from a batch of embeddings to its verdict."""
