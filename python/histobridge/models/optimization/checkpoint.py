"""The checkpoint of an interrupted run: a network, its Adam state and the caller's tensors, in one safetensors file."""

import logging
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from histobridge.io.atomic import flush_file

_MOMENT_NAMES = ("exp_avg", "exp_avg_sq")


def save_checkpoint(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, extras: Mapping[str, Tensor]
) -> None:
    """Atomically write `path`. Its keys are those of `extras`, `network/NAME`, and `KIND/NAME` for Adam's state."""
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()} | dict(extras)
    for name, parameter in network.named_parameters():
        tensors |= {f"{kind}/{name}": tensor for kind, tensor in optimizer.state.get(parameter, {}).items()}
    temporary_path = path.with_name(f"{path.name}.partial")
    temporary_path.write_bytes(safetensors.torch.save({key: tensor.contiguous() for key, tensor in tensors.items()}))
    flush_file(temporary_path)
    temporary_path.replace(path)


def load_checkpoint(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor] | None:
    """Restore `network` and `optimizer` from `path` and return the extras, or None if there is no usable checkpoint."""
    if not path.is_file():
        return None
    try:
        tensors = safetensors.torch.load(path.read_bytes())  # Windows cannot replace a memory-mapped file.
        network_state = {name: tensors.pop(f"network/{name}") for name in network.state_dict()}
    except safetensors.SafetensorError, KeyError:
        logging.getLogger(__name__).warning("%s is damaged or of another version; training starts at step 0.", path)
        return None
    network.load_state_dict(network_state)
    for name, parameter in network.named_parameters():
        if f"step/{name}" in tensors:
            # The fused optimizer needs each moment in the memory format of its parameter.
            state = {kind: torch.empty_like(parameter).copy_(tensors.pop(f"{kind}/{name}")) for kind in _MOMENT_NAMES}
            optimizer.state[parameter] = state | {"step": tensors.pop(f"step/{name}").to(parameter.device, copy=True)}
    return tensors
