"""Decoders from an encoder's feature pyramid (strides 4, 8, ...) to one feature map at stride 4."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from histobridge.models.card import Decoder
from histobridge.models.networks.layers import NormedConv


class PyramidDecoder(nn.Module):
    """A feature pyramid network: sums replace U-Net's concatenations, at a quarter of the cost."""

    def __init__(self, encoder_widths: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(NormedConv(*pair, 1) for pair in zip(encoder_widths, widths, strict=True))
        self.narrowings = nn.ModuleList(
            NormedConv(coarse, fine, 1, has_relu=False) for fine, coarse in pairwise(widths)
        )
        self.blends = nn.ModuleList(NormedConv(width, width) for width in widths[:-1])
        self.refine = NormedConv(widths[0], widths[0])

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        features = self.laterals[-1](pyramid.pop())
        for level in reversed(range(len(pyramid))):
            coarse = functional.interpolate(self.narrowings[level](features), scale_factor=2)
            features = self.blends[level](self.laterals[level](pyramid.pop(), coarse))
        refined: Tensor = self.refine(features)
        return refined


class UnetDecoder(nn.Module):
    def __init__(self, encoder_widths: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        coarse_widths = (*widths[1:-1], encoder_widths[-1])
        self.blocks = nn.ModuleList(
            nn.Sequential(NormedConv(skip_width + coarse_width, width), NormedConv(width, width))
            for skip_width, coarse_width, width in zip(encoder_widths, coarse_widths, widths, strict=False)
        )

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        features = pyramid.pop()
        for block in reversed(self.blocks):
            features = block(torch.cat([pyramid.pop(), functional.interpolate(features, scale_factor=2)], 1))
        return features


class DeepLabDecoder(nn.Module):
    """DeepLabV3 on the features at stride 16. It pools a window, not the image, so that tiling changes nothing."""

    _DILATION_RATES = (6, 12, 18)
    _POOLING_SIZE = 21  # about one training crop

    def __init__(self, encoder_widths: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        input_width, width = encoder_widths[2], widths[2]
        self.branches = nn.ModuleList(
            [
                NormedConv(input_width, width, 1),
                *(NormedConv(input_width, width, dilation=rate) for rate in self._DILATION_RATES),
                nn.Sequential(
                    nn.AvgPool2d(self._POOLING_SIZE, 1, self._POOLING_SIZE // 2, count_include_pad=False),
                    NormedConv(input_width, width, 1),
                ),
            ]
        )
        self.join = nn.Sequential(NormedConv(len(self.branches) * width, width, 1), NormedConv(width, widths[0]))

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        joined = self.join(torch.cat([branch(pyramid[2]) for branch in self.branches], 1))
        return functional.interpolate(joined, scale_factor=4, mode="bilinear")


DECODERS: dict[Decoder, Callable[[Sequence[int], Sequence[int]], nn.Module]] = {
    "pyramid": PyramidDecoder,
    "unet": UnetDecoder,
    "deeplabv3": DeepLabDecoder,
}
