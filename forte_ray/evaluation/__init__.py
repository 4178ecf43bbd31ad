"""Measuring detectors on labelled sets, and distances between sets."""
