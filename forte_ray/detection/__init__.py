"""Per-point statistics, detectors, calibration and the fitted model."""
