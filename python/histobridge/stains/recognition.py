"""Rules that decide from the colors of a low-power view whether an image can be H&E."""

import numpy as np

from histobridge.core.arrays import Array, Rgb
from histobridge.stains.deconvolution import compute_optical_density

_MIN_PIXEL_COUNT = 50
_DARK_FIELD_LEVEL = 50
_MIN_BRIGHT_FRACTION = 0.2  # In a bright field, more pixels than this pass that level in every channel.
_MIN_GREEN_EXCESS = 0.06  # Eosin has 0.26, DAB and gray have none, and a blue counterstain has little.
_MIN_BROWN_DENSITY = 0.03  # by which blue is absorbed more than green, and green more than red
_MAX_BROWN_FRACTION = 0.15


def diagnose_dark_field(colors: Rgb) -> str | None:
    """Return why `colors` are not bright-field, or None. They exclude uniform background, which may be black."""
    if len(colors) >= _MIN_PIXEL_COUNT and np.mean(colors.min(1) > _DARK_FIELD_LEVEL) < _MIN_BRIGHT_FRACTION:
        return "it is dark, as fluorescence is"
    return None


def diagnose_non_he_stain(colors: Rgb, surroundings: Rgb) -> str | None:
    """Return why the tissue `colors` are not H&E, or None. The brightest `surroundings` give the illumination."""
    if len(colors) < _MIN_PIXEL_COUNT:
        return None
    density = compute_optical_density(colors)
    red, green, blue = density.T
    if np.mean(np.minimum(blue - green, green - red) > _MIN_BROWN_DENSITY) > _MAX_BROWN_FRACTION:
        return "much of its tissue is brown, as with DAB"
    illumination = np.percentile(compute_optical_density(surroundings), 1, axis=0)
    # With and without the correction, since a field without glass does not show the illumination.
    if max(_compute_green_excess(density), _compute_green_excess(density - illumination)) < _MIN_GREEN_EXCESS:
        return "its tissue shows no eosin, as with an immunostain"
    return None


def _compute_green_excess(density: Array) -> float:
    return float(np.percentile(density @ (-0.5, 1, -0.5) / np.maximum(density.sum(1), 0.01), 70))
