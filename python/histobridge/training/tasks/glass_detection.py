"""Rule-based detection of unambiguous glass and stained tissue, which labels the pixels that annotators did not."""

import cv2
import numpy as np

from histobridge.core.arrays import Array, Mask, Rgb


def detect_glass_and_stain(pixels: Rgb) -> tuple[Mask, Mask]:
    """Return the masks of glass (as bright as the illumination, and flat) and of tissue that is far darker."""
    green = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (0, 0), 0.8)
    mean = cv2.blur(green, (5, 5))
    deviation = np.sqrt(np.maximum(cv2.blur(green * green, (5, 5)) - mean * mean, 0))
    # Illumination is uneven, so each pixel is compared with the brightest one near it.
    local_max = cv2.dilate(green, np.ones((101, 101), np.uint8))
    illumination = np.maximum(local_max, 0.87 * max(np.percentile(green, 99.9), 150))
    is_colorless = pixels[..., 1] >= 0.84 * np.maximum(pixels[..., 0], pixels[..., 2])
    is_glass = _apply_morphology((mean >= 0.92 * illumination) & (deviation < 2.5) & is_colorless, cv2.MORPH_DILATE, 2)
    is_near_glass = _apply_morphology(remove_narrow_glass(is_glass), cv2.MORPH_DILATE, 10)
    return is_glass, (cv2.blur(green, (11, 11)) < 0.85 * illumination) & ~is_near_glass


def remove_narrow_glass(is_glass: Mask) -> Mask:
    return _apply_morphology(is_glass, cv2.MORPH_OPEN, 4)


def find_wide_glass(is_glass: Mask) -> Mask:
    """Return the lumina, fat and background in `is_glass`, with the membranes between fat cells."""
    return ~_apply_morphology(~_apply_morphology(is_glass, cv2.MORPH_OPEN, 9), cv2.MORPH_OPEN, 4)


def _apply_morphology(mask: Mask, operation: int, radius_px: int) -> Mask:
    disc: Array = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return cv2.morphologyEx(mask.view(np.uint8), operation, disc).view(bool)
