"""Splits, patch sampling, the epoch loop and early stopping."""
