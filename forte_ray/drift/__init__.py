"""Bounds on the novel fraction, the learned ranking, and audit history."""
