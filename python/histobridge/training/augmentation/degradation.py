"""Random blur, noise, coarser sampling and JPEG compression, for a whole batch on any device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from histobridge.training.augmentation.colors import mix_channels, sample_bernoulli, sample_uniform

_TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
# The quantization tables of the JPEG standard (ITU-T T.81, annex K), which give quality 50.
_LUMA_STEPS = torch.tensor(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = functional.pad(
    torch.tensor([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]), (0, 4, 0, 4), value=99
)
_SOURCE_PIXEL_PROBABILITIES = {0.69: 0.2, 1.0: 0.08, 1.3: 0.1}  # by µm per pixel; other images keep their own
_MAX_JPEG_QUALITY = 92
_MACROBLOCK_PX = 16


class DegradationLimits(NamedTuple):
    max_blur_um: float  # a standard deviation
    min_jpeg_quality: int


READABLE_LIMITS = DegradationLimits(0.9, 40)  # The tissue network must flag nothing within these as an artifact.


def degrade_images(images: Tensor, um_per_px: float, limits: DegradationLimits, severity: float) -> Tensor:
    """Return `images` (batch, 3, y, x; 0 to 255; square) with a lower scan quality.

    `severity`, from 0 to 1, scales the probability of each degradation.
    """
    choice = sample_uniform(images, 0, 1)
    is_blurred = choice < 0.35 * severity
    sigma_um = torch.where(
        is_blurred, sample_uniform(images, 0.25, limits.max_blur_um), sample_uniform(images, 0.3, 0.8)
    )
    blurred = blur_images(images, sigma_um / um_per_px, round(3 * limits.max_blur_um / um_per_px))
    # A negative weight of the blurred image sharpens.
    images = torch.lerp(images, blurred, is_blurred.float() - (choice > 0.75) * sample_uniform(images, 0, 1))
    images = images + torch.randn_like(images) * sample_uniform(images, 0, 6) * sample_bernoulli(images, 0.3)

    probabilities = [severity * probability for probability in _SOURCE_PIXEL_PROBABILITIES.values()]
    source_indices = torch.multinomial(torch.tensor([*probabilities, 1 - sum(probabilities)]), len(images), True)
    for source_index, source_um_per_px in enumerate((*_SOURCE_PIXEL_PROBABILITIES, um_per_px)):
        indices = (source_indices == source_index).nonzero()[:, 0].to(images.device)
        if len(indices):
            selected = images[indices]
            quality = sample_uniform(selected, limits.min_jpeg_quality, _MAX_JPEG_QUALITY).where(
                sample_bernoulli(selected, 0.5 * severity) > 0, 100
            )
            images[indices] = resample_through_jpeg(selected, um_per_px / source_um_per_px, quality)
    return images


def blur_images(images: Tensor, sigma_px: Tensor, radius_px: int) -> Tensor:
    """Apply a Gaussian blur with its own `sigma_px` to each image."""
    weights = (-(torch.arange(-radius_px, radius_px + 1, device=images.device) ** 2) / (2 * sigma_px**2)).exp()
    weights = (weights / weights.sum(-1, keepdim=True)).repeat_interleave(3, 0)
    blurred = functional.pad(images, (radius_px,) * 4, "replicate").flatten(0, 1)[None].contiguous()
    for kernel in (weights, weights.transpose(2, 3)):
        blurred = functional.conv2d(blurred, kernel, groups=len(kernel))
    return blurred.view(images.shape)


def resample_through_jpeg(images: Tensor, scale: float, quality: Tensor) -> Tensor:
    """Resize by about `scale`, compress each image at its `quality` (100 is lossless), and resize back."""
    side_px = images.shape[-1]
    source_side_px = _MACROBLOCK_PX * max(1, round(side_px * scale / _MACROBLOCK_PX))
    if source_side_px != side_px:
        images = functional.interpolate(images, source_side_px, mode="bicubic", antialias=True)
    images = images.clamp(0, 255)
    # Blocks lie anywhere relative to a network's strides.
    x, y = torch.randint(_MACROBLOCK_PX, (2,)).tolist()
    compressed = _compress_jpeg(images.roll((y, x), (2, 3)), quality).roll((-y, -x), (2, 3))
    images = torch.where(quality < 100, compressed, images)
    if source_side_px != side_px:
        images = functional.interpolate(images, side_px, mode="bicubic", antialias=source_side_px > side_px)
    return images.clamp(0, 255)


def _compress_jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Apply JPEG's losses: 4:2:0 chroma subsampling, and quantized 8 x 8 cosine transforms."""
    index = torch.arange(8, device=images.device)
    basis = ((2 * index + 1) * index[:, None] * torch.pi / 16).cos() / 2
    basis[0] /= 2**0.5
    transform = torch.kron(basis, basis)
    step_scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)[..., None]

    def quantize_planes(planes: Tensor, steps: Tensor) -> Tensor:
        blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)
        steps = (steps.to(images.device).flatten() * step_scale).round().clamp(1, 255)
        restored = ((blocks.flatten(4) @ transform.T / steps).round() * steps) @ transform
        return restored.view(blocks.shape).transpose(3, 4).reshape(planes.shape)

    planes = mix_channels(_TO_YCBCR.T, images - 128)
    chroma = quantize_planes(functional.avg_pool2d(planes[:, 1:], 2), _CHROMA_STEPS)
    chroma = functional.interpolate(chroma, scale_factor=2, mode="bilinear")
    planes = torch.cat([quantize_planes(planes[:, :1], _LUMA_STEPS), chroma], 1)
    return mix_channels(torch.linalg.inv(_TO_YCBCR).T, planes) + 128
