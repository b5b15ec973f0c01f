"""Scores of cores and patients from a trained model, and their files."""
