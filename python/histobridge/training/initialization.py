"""The initial weights of a network: from ImageNet, or from a trained network."""

import torch
from torch import nn
from torch.nn import functional

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.models import Architecture, Task
from histobridge.models.channels import TASK_SPECS
from histobridge.models.networks.layers import NormedConv, ResidualBlock
from histobridge.models.networks.network import CompactEncoder, Network

_NEW_CLASS_BIAS = -4.0  # A class that is added to a trained network starts out improbable.


def create_network(task: Task, architecture: Architecture, pretrained: bool) -> Network:
    """Return a new network, whose encoder has ImageNet weights if `pretrained`."""
    try:
        network = Network(task, architecture, pretrained=pretrained)
        if pretrained and isinstance(network.encoder, CompactEncoder):
            initialize_from_resnet(network.encoder)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise HistoBridgeError(
            f"The encoder {architecture.encoder} cannot be loaded ({cause}); name a timm encoder with strides 4 to 32, "
            "and give ",
            Parameter("imagenet", False),
            " if huggingface.co cannot be reached.",
        ) from error
    return network


def rebuild_network(task: Task, network: Network, architecture: Architecture) -> Network:
    """Return a network of `architecture` with every registered class, and with the weights of `network`.

    Either may lack a context head, and `network` may lack the newest classes.
    """
    weights = network.state_dict()
    for key, initial_value in (("head.weight", 0.0), ("head.bias", _NEW_CLASS_BIAS)):
        blocks = weights[key].split(network.upscale**2)
        blocks_by_name = dict(zip(network.channels.names, blocks, strict=False))
        new_block = torch.full_like(blocks[0], initial_value)
        weights[key] = torch.cat([blocks_by_name.get(name, new_block) for name in TASK_SPECS[task].channels.names])
    rebuilt = Network(task, architecture)
    rebuilt.load_state_dict(weights, strict=False)
    return rebuilt


@torch.no_grad()
def initialize_from_resnet(encoder: CompactEncoder) -> None:
    """Copy the first channels of each layer of an ImageNet ResNet-18 into `encoder`."""
    import timm  # It takes seconds to import.

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    # The mean of four shifts of the 7 x 7 stem is an 8 x 8 stem, and approximates the max pooling.
    resnet["conv1.weight"] = functional.avg_pool2d(functional.pad(resnet["conv1.weight"], (1, 1, 1, 1)), 2, 1)

    def copy_layer(layer: nn.Module, conv_name: str, norm_name: str) -> None:
        if not isinstance(layer, NormedConv):
            return
        for module, prefix in ((layer.conv, conv_name), (layer.norm, norm_name)):
            for name, parameter in module.named_parameters():
                parameter.copy_(resnet[f"{prefix}.{name}"][tuple(map(slice, parameter.shape))])
        # Batch normalization makes a kernel's scale arbitrary. Unit norm suits the learning rate.
        kernels = layer.conv.weight
        kernels.add_(1e-4 * torch.randn_like(kernels)).div_(kernels.flatten(1).norm(dim=1)[:, None, None, None])

    copy_layer(encoder.stem, "conv1", "bn1")
    for stage_index, stage in enumerate(encoder.stages, start=1):
        for block_index, block in enumerate(stage.children()):
            assert isinstance(block, ResidualBlock)
            prefix = f"layer{stage_index}.{block_index}"
            copy_layer(block.first, f"{prefix}.conv1", f"{prefix}.bn1")
            copy_layer(block.second, f"{prefix}.conv2", f"{prefix}.bn2")
            copy_layer(block.shortcut, f"{prefix}.downsample.0", f"{prefix}.downsample.1")
