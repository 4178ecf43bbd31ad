"""Whole scans as evidence of drift."""
