"""The model card: the JSON file that states a model's architecture, outputs and provenance."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat

from histobridge.models.channels import BIAS_KEYS, TASK_SPECS, Channels, ExtraFlag
from histobridge.models.channels import Task as Task

Decoder = Literal["pyramid", "unet", "deeplabv3"]
_Width = Annotated[int, Field(ge=1, le=1024)]
_Depth = Annotated[int, Field(ge=1, le=8)]


class Architecture(BaseModel):
    encoder: str = Field(pattern=r"^[\w.]+$")  # "compact" or a timm name, without a hub prefix: a card fetches nothing
    widths: tuple[_Width, ...] = Field((), max_length=4)  # of the compact encoder's stages, from stride 4 on
    depths: tuple[_Depth, ...] = ()
    decoder: Decoder = "pyramid"
    decoder_widths: tuple[_Width, ...] = Field(min_length=2, max_length=4)
    zoom: Literal[1, 2] = 1  # the upsampling factor of the encoder's input
    extra_flags: tuple[ExtraFlag, ...] = ()  # the context head's outputs, which follow the task's flags
    context_px: int = Field(ge=32, le=512, multiple_of=32)  # the margin that is read around each tile


class Source(BaseModel):
    name: str
    credit: str
    terms: str


class ModelCard(BaseModel):
    format_version: Literal[1] = 1
    task: Task
    architecture: Architecture
    pixel_size_um: float
    classes: tuple[str, ...]
    thresholds: dict[str, FiniteFloat]
    commands: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    terms: str = ""
    scores: dict[str, float] = {}
    weaknesses: tuple[str, ...] = ()
    sha256: str = ""

    @property
    def channels(self) -> Channels:
        return Channels(self.classes, (*TASK_SPECS[self.task].channels.flags, *self.architecture.extra_flags))

    def get_class_biases(self) -> list[float]:
        """Return the value to add to the logit of each of `classes` before the largest is taken."""
        return [self.thresholds[BIAS_KEYS[name]] if name in BIAS_KEYS else 0.0 for name in self.classes]
