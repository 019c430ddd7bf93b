"""Recovery from undersampled measurements: equations (5) and (6)."""
