"""Scoring again from objects that a user may have reviewed."""
