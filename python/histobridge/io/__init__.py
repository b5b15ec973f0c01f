"""Atomic writes, output directories with a manifest, provenance, results and annotation files."""
