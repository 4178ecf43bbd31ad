"""Bounds, the learned ranking and discoveries."""
