"""Deterministic changes of stain, focus and compression, to which a count should be invariant."""

from collections.abc import Callable
from functools import partial

import cv2
import imagecodecs
import numpy as np

from histobridge.core.arrays import Rgb
from histobridge.stains.deconvolution import HE_STAINS, deconvolve_stains


def _scale_stains(pixels: Rgb, hematoxylin: float, eosin: float) -> Rgb:
    density = (deconvolve_stains(pixels) * (hematoxylin, eosin, 1)) @ HE_STAINS
    return np.asarray(np.rint(255 * 10**-density).clip(0, 255), np.uint8)


def blur_pixels(pixels: Rgb, sigma_px: float) -> Rgb:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma_px), np.uint8)


def compress_pixels(pixels: Rgb, quality: int) -> Rgb:
    return np.asarray(imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(pixels, quality)))


STAIN_PERTURBATIONS: dict[str, Callable[[Rgb], Rgb]] = {
    "hematoxylin x1.4 and eosin x0.7": partial(_scale_stains, hematoxylin=1.4, eosin=0.7),
    "hematoxylin x0.7 and eosin x1.4": partial(_scale_stains, hematoxylin=0.7, eosin=1.4),
    "both stains x0.6": partial(_scale_stains, hematoxylin=0.6, eosin=0.6),
    "both stains x1.5": partial(_scale_stains, hematoxylin=1.5, eosin=1.5),
}
PERTURBATIONS: dict[str, Callable[[Rgb], Rgb]] = STAIN_PERTURBATIONS | {
    "blur of 1 px": partial(blur_pixels, sigma_px=1),
    "JPEG quality 50": partial(compress_pixels, quality=50),
}
