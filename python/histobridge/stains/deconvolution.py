"""Optical density and color deconvolution (Ruifrok and Johnston, 2001), in QuPath's conventions."""

import numpy as np

from histobridge.core.arrays import Array, Rgb

# The optical density of each 8-bit value, against a white of 255. 0 is treated as 1, so that it stays finite.
OPTICAL_DENSITY_LUT = -np.log10(np.maximum(np.arange(256), 1) / 255)


def _create_stain_matrix(hematoxylin: tuple[float, ...], eosin: tuple[float, ...]) -> Array:
    stains = np.array([hematoxylin, eosin, np.cross(hematoxylin, eosin)])
    normalized: Array = stains / np.linalg.norm(stains, axis=1, keepdims=True)
    return normalized


# QuPath's default H&E vectors. Rows are hematoxylin, eosin and the residual; columns are red, green, blue.
HE_STAINS = _create_stain_matrix((0.65, 0.70, 0.29), (0.2159, 0.8012, 0.5581))
HE_UNMIXING = np.linalg.inv(HE_STAINS)


def compute_optical_density(pixels: Rgb) -> Array:
    density: Array = OPTICAL_DENSITY_LUT.astype(np.float32)[pixels]
    return density


def deconvolve_stains(pixels: Rgb) -> Array:
    """Return the hematoxylin, eosin and residual concentrations of `pixels`, along the last axis."""
    return compute_optical_density(pixels) @ HE_UNMIXING.astype(np.float32)
