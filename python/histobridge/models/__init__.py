"""Networks, their cards and weights, and the device that runs them."""

from histobridge.models.card import Architecture, ModelCard, Source, Task
from histobridge.models.model import Model, load_model, read_card, save_model
from histobridge.models.provenance import describe_run
from histobridge.models.runtime.device import Device, choose_device

__all__ = [
    "Architecture",
    "Device",
    "Model",
    "ModelCard",
    "Source",
    "Task",
    "choose_device",
    "describe_run",
    "load_model",
    "read_card",
    "save_model",
]
