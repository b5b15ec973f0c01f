"""The convolution and residual blocks of the compact encoder and of the decoders."""

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class NormedConv(nn.Module):
    """Convolution, batch normalization, an optional residual sum and ReLU, which int8 runs as one operator."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        has_relu: bool = True,
    ) -> None:
        super().__init__()
        padding = dilation * ((kernel_size - stride + 1) // 2)
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(out_channels)
        self.has_relu = has_relu

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        output: Tensor = self.norm(self.conv(features))
        if residual is not None:
            output = output.add_(residual)
        return output.relu_() if self.has_relu else output

    def fuse_norm(self) -> None:
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.first = NormedConv(in_channels, out_channels, stride=stride)
        self.second = NormedConv(out_channels, out_channels)
        self.shortcut = (
            NormedConv(in_channels, out_channels, 1, stride, has_relu=False) if stride > 1 else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.second(self.first(features), self.shortcut(features))
        return output
