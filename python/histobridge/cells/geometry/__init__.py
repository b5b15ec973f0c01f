"""Outlines as flat arrays, and the expansion of nuclei into cells."""
