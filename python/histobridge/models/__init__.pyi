from .card import Architecture, ModelCard, Source, Task
from .model import Model, load_model, save_model
from .provenance import describe_run
from .runtime.device import Device, choose_device
from .store import read_card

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
