"""Conversion between QuPath's objects and measurements and those of HistoBridge."""
