"""Linear models on the frozen code, and their calibration."""
