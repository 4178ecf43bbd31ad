"""The evidence that a share of a batch is novel, and which rows those are."""
