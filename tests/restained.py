"""Synthetic immunostains: real H&E pixels, restained and warped by a known affine transform."""

import cv2
import numpy as np

from histobridge.slides import ArraySource, Slide
from histobridge.stains.deconvolution import deconvolve_stains

# Close to the product's stain vectors, but not equal to them.
HEMATOXYLIN, DAB = np.array([0.69, 0.66, 0.29]), np.array([0.31, 0.58, 0.75])


def draw_membranes(shape, um_per_px, centers_um):
    rings = np.zeros(shape[:2], np.float32)
    for center in (np.asarray(centers_um) / um_per_px).astype(int).tolist():
        cv2.circle(rings, center, round(3.6 / um_per_px), 1, round(1.6 / um_per_px))
    return cv2.GaussianBlur(rings, (0, 0), 0.4 / um_per_px)


def simulate_immunostain(pixels, dab_fraction):
    """Remove eosin, weaken hematoxylin, and add DAB in proportion to `dab_fraction`."""
    density = 0.6 * deconvolve_stains(pixels)[..., :1].clip(0) * HEMATOXYLIN + 0.6 * dab_fraction[..., None] * DAB
    noise = np.random.default_rng(0).normal(0, 2, density.shape)
    return (244 * 10**-density + noise).clip(0, 255).astype(np.uint8)


def warp_slide(pixels, um_per_px, degrees, mirrored=False, stretch=(1, 1), new_um_per_px=None):
    """Return the warped slide, and the matrix from µm in `pixels` to µm in that slide."""
    new_um_per_px, angle = new_um_per_px or um_per_px, np.radians(degrees)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = linear * stretch * (-1 if mirrored else 1, 1)
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * pixels.shape[1::-1] * um_per_px @ linear.T
    matrix = np.column_stack([linear, (37, 11) - corners.min(0)])
    matrix_px = np.column_stack([linear * um_per_px, linear @ np.full(2, um_per_px / 2) + matrix[:, 2]]) / new_um_per_px
    matrix_px[:, 2] -= 0.5
    size = ((np.ptp(corners, axis=0) + 60) / new_um_per_px).astype(int).tolist()
    warped = cv2.warpAffine(pixels, matrix_px, size, borderValue=(244, 244, 244))
    return Slide("stained.png", ArraySource(warped), new_um_per_px), matrix


def compute_max_error_um(actual, expected, slide):
    """Return the error at the H&E's corners, where that of an affine transform is largest."""
    corners = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]) * (slide.width_um, slide.height_um, 1)
    return np.hypot(*((actual - expected) @ corners.T)).max()
