"""Open-world scores for any detector. NumPy only, unless a run has to detect first."""
