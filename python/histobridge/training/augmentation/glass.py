"""Synthetic images of empty glass with pen, dust, bubbles and edges, which the public datasets lack."""

import cv2
import numpy as np

from histobridge.core.arrays import Array, Rgb
from histobridge.training.augmentation.artifacts import PEN_COLORS

_SIDE_PX = 512
_INK_COLORS = (*PEN_COLORS, (130, 130, 130))


def synthesize_glass(rng: np.random.Generator) -> Rgb:
    def sample_smooth_noise(scale_px: float) -> Array:
        coarse = rng.standard_normal((int(_SIDE_PX / scale_px) + 2,) * 2).astype(np.float32)
        return cv2.resize(coarse, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_CUBIC)[..., None]

    def sample_point() -> tuple[int, int]:
        return int(rng.integers(_SIDE_PX)), int(rng.integers(_SIDE_PX))

    def apply_ink(coverage: Array, color: Array, blur_px: float, grain: float = 0) -> None:
        # Ink on the coverslip lies above the focal plane, so it is always blurred.
        thickness = cv2.GaussianBlur(coverage, (0, 0), blur_px)[..., None]
        thickness = thickness * (1 + grain * sample_smooth_noise(rng.uniform(8, 60))).clip(0) * rng.uniform(0.3, 1.6)
        image[:] *= ((color + rng.uniform(-15, 15, 3)).clip(2, 255) / 255) ** thickness

    def create_canvas() -> Array:
        return np.zeros((_SIDE_PX, _SIDE_PX), np.float32)

    tint = np.array([0.1, 1, 0.3]) * rng.choice([0, 0.3]) * rng.random() * (1 + 0.2 * sample_smooth_noise(400))
    image = rng.uniform(205, 255) * (1 - rng.uniform(0, 0.04, 3)) * (1 - tint)
    for _ in range(rng.integers(3)):
        stroke = cv2.line(create_canvas(), sample_point(), sample_point(), 1, int(rng.integers(30, 500)))
        apply_ink(
            stroke, np.array(_INK_COLORS[rng.integers(len(_INK_COLORS))]), rng.uniform(1.5, 14), rng.uniform(0, 0.35)
        )
    for _ in range(rng.integers(12)):
        axes = rng.integers(1, rng.choice([6, 30]), 2).tolist()
        apply_ink(
            cv2.ellipse(create_canvas(), (sample_point(), axes, rng.uniform(0, 180)), 1, -1),
            np.array([90, 85, 70]),
            rng.uniform(0.6, 6),
            0.4,
        )
    for _ in range(rng.integers(3)):  # bubbles, fibers and the coverslip's edge
        arc = cv2.circle(create_canvas(), sample_point(), int(rng.integers(15, 600)), 1, int(rng.integers(1, 14)))
        apply_ink(arc, np.array([70, 70, 80]), rng.uniform(0.6, 4), 0.2)
    if rng.random() < 0.2:  # an unscanned area
        image[: sample_point()[0]] = rng.choice([0, 30, 255])
    noisy: Rgb = (image + rng.uniform(0, 3) * rng.standard_normal(image.shape)).clip(0, 255).astype(np.uint8)
    return noisy
