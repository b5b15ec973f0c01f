"""Stain color: deconvolution, normalization and the recognition of H&E."""
