"""Synthetic pen marks, tissue folds, defocus and heavy compression: few public images have real ones annotated."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from histobridge.training.augmentation.colors import sample_bernoulli, sample_uniform
from histobridge.training.augmentation.degradation import blur_images, resample_through_jpeg

PEN_COLORS = ((20, 20, 25), (20, 50, 160), (60, 130, 200), (20, 130, 90), (200, 40, 50), (90, 60, 150))
_MIN_BLUR_UM, _MAX_BLUR_UM = 1.3, 6  # From the minimum on, the cell network misses too many TILs.
_JPEG_QUALITY_RANGE = (2, 14)


def add_synthetic_artifacts(images: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """Add one artifact to each of the first `fraction` of `images` (0 to 255, 1 µm/px).

    Return all the images, and the artifacts' masks from 0 to 1.
    """
    count = max(1, round(fraction * len(images)))
    selected, side_px, device = images[:count], images.shape[-1], images.device
    kind = sample_uniform(selected, 0, 1)
    is_pen, is_compressed, is_fold = kind < 0.2, kind > 0.62, kind > 0.8

    def sample_smooth_noise(knot_count: int) -> Tensor:
        knots = torch.randn(count, 1, knot_count, knot_count, device=device)
        return functional.interpolate(knots, side_px, mode="bicubic")

    # The mask is a wavy band, whose width and edge softness depend on the kind.
    position = torch.arange(side_px, device=device) - side_px / 2
    angle = sample_uniform(selected, 0, torch.pi)
    distance_px = position * angle.cos() + position[:, None] * angle.sin() + 12 * sample_smooth_noise(3)
    half_width_px = torch.where(is_fold, sample_uniform(selected, 15, 80), sample_uniform(selected, 50, 300))
    distance_px = distance_px + sample_uniform(selected, -1, 1) * (half_width_px / 2 + side_px / 4)
    softness_px = torch.where(is_fold, 1, sample_uniform(selected, 3, 14))
    masks = ((half_width_px - distance_px.abs()) / softness_px).sigmoid()

    colors = selected.new_tensor(PEN_COLORS)[torch.randint(len(PEN_COLORS), (count,), device=device), :, None, None]
    thickness = sample_uniform(selected, 0.5, 1.5)
    thickness = thickness * (1 + sample_uniform(selected, 0, 0.25) * sample_smooth_noise(12)).clamp(min=0.3)
    inked = selected * ((colors + sample_uniform(selected, -15, 15, 3)).clamp(2, 255) / 255) ** thickness
    # A tissue fold has three layers, of which two are slightly out of focus.
    layer = (blur_images(selected, sample_uniform(selected, 0.8, 2), 6) / 255).clamp(0, 1)
    third_layer = layer.roll((-31, 11), (2, 3)) ** (1 - 0.5 * sample_bernoulli(selected, 0.3))
    folded = selected * layer.roll((17, -23), (2, 3)) * third_layer
    blurred = blur_images(selected, sample_uniform(selected, math.log(_MIN_BLUR_UM), math.log(_MAX_BLUR_UM)).exp(), 16)
    compressed = resample_through_jpeg(selected, 1.5, sample_uniform(selected, *_JPEG_QUALITY_RANGE))
    corrupted = inked.where(is_pen, folded.where(is_fold, compressed.where(is_compressed, blurred)))
    all_masks = torch.cat([masks, masks.new_zeros((len(images) - count, *masks.shape[1:]))])
    return torch.cat([torch.lerp(selected, corrupted, masks), images[count:]]), all_masks
