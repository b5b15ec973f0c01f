"""Definitions that every other package uses."""
