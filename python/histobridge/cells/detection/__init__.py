"""Nucleus detection with the cell network or a StarDist model."""
