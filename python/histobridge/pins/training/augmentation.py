"""The paper's augmentation, for a whole batch on any device, with no transfer from the host."""

import torch
from torch import Tensor

RANDOM_VALUES_PER_PATCH = 7
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = 0.1, 0.05, 0.2, 0.2


def augment_patches(pixels: Tensor, random_values: Tensor) -> Tensor:
    """Return uint8 `pixels` (patch, y, x, channel) as floats from 0 to 1, with flips, rotations and color jitter.

    `random_values` is (patch, `RANDOM_VALUES_PER_PATCH`), uniform from 0 to 1.
    """
    random_values = random_values[:, :, None, None, None]
    # Three binary choices give each of the square's eight symmetries the same probability.
    pixels = torch.where(random_values[:, 0] >= 0.5, pixels, pixels.transpose(1, 2))
    pixels = torch.where(random_values[:, 1] < 0.5, pixels.flip(1), pixels)
    pixels = torch.where(random_values[:, 2] < 0.5, pixels.flip(2), pixels)
    brightness, contrast, saturation, hue = (2 * random_values[:, 3:] - 1).unbind(1)
    images = (pixels * ((1 + _BRIGHTNESS * brightness) / 255)).clamp_(0, 1)
    mean_gray = _convert_to_gray(images).mean((1, 2), keepdim=True)
    images = torch.lerp(mean_gray, images, 1 + _CONTRAST * contrast).clamp_(0, 1)
    images = torch.lerp(_convert_to_gray(images), images, 1 + _SATURATION * saturation).clamp_(0, 1)
    return _shift_hue(images, _HUE * hue)


def _convert_to_gray(images: Tensor) -> Tensor:
    red, green, blue = images.chunk(3, 3)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    """`shift` is a fraction of the hue circle."""
    red, green, blue = images.split(1, 3)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    hue_sextants = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    ) / chroma.clamp(min=1e-6)
    phase = (hue_sextants + 6 * shift + torch.arange(5, 0, -2, device=images.device)).remainder_(6)
    return torch.addcmul(value, chroma, phase.minimum(4 - phase).clamp_(0, 1), value=-1)
