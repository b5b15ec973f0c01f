"""Settings in QuPath: their schema for dialogs, and their titles in error messages."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import Field

from histobridge.core.errors import Parameter
from histobridge.core.progress import Progress
from histobridge.core.settings import RunSettings, Settings
from histobridge.qupath.service.conversion.objects import get_class_colors
from histobridge.qupath.service.message import Record

_MODEL_TASKS = {"tissue_model": "tissue", "cell_model": "cells"}
# Parameters that are not settings.
_PARAMETER_PHRASES = {
    "pixel_size": "Pixel width and Pixel height in the Image tab",
    "output_directory": "folder",
}


class SettingsRequest(Record):
    settings: dict[str, Any]  # only those that the user set


class SettingSchema(Record):
    name: str
    title: str
    help: str
    json_type: str = Field(alias="type")
    default_text: str = Field(alias="initial")
    choices: list[str]
    model_task: str | None = Field(None, alias="model")  # for a setting that names a model's directory


class JobSchema(Record):
    settings: list[SettingSchema]
    device: str
    colors: dict[str, int]  # of the classes to add to QuPath's list


class SchemaReply(Record):
    job_schema: JobSchema = Field(alias="offer")


def build_settings_schema(
    settings: Settings, leading_names: Iterable[str], class_names: Iterable[str], progress: Progress
) -> SchemaReply:
    """Describe the fields of `settings` for a dialog: first `leading_names`, and last those of the base classes."""
    fields = settings.model_json_schema()["properties"]
    schemas = [_build_setting_schema(name, fields[name]) for name in dict.fromkeys([*leading_names, *reversed(fields)])]
    progress.start_stage("Looking for a GPU")
    device = _describe_device(settings.device) if isinstance(settings, RunSettings) else "CPU"
    return SchemaReply(job_schema=JobSchema(settings=schemas, device=device, colors=get_class_colors(class_names)))


def format_title(parameter: Parameter) -> str:
    """Spell `parameter` as QuPath's dialogs do: by the title of its setting."""
    if parameter.name in _PARAMETER_PHRASES:
        return _PARAMETER_PHRASES[parameter.name]
    fields = (settings_type.model_fields.get(parameter.name) for settings_type in _list_settings_types(Settings))
    title = next((field.title for field in fields if field and field.title), parameter.name)
    value = ("on" if parameter.value else "off") if isinstance(parameter.value, bool) else parameter.value
    return title if value is None else f'"{title}" = {value}'


@cache
def log_device(device_name: str) -> None:
    """Write the device into QuPath's log, since a script has no dialog that says why the GPU is not used."""
    print("The networks run on", _describe_device(device_name), file=sys.stderr)


def _build_setting_schema(name: str, field: dict[str, Any]) -> SettingSchema:
    has_range = {"minimum", "maximum"} <= field.keys()
    range_text = f" From {field['minimum']:g} to {field['maximum']:.10g}." if has_range else ""
    return SettingSchema(
        name=name,
        title=field.get("title", name),
        help=field.get("description", "") + range_text,
        json_type=field.get("anyOf", [field])[0].get("type", "string"),
        default_text="" if field.get("default") is None else str(field["default"]),
        choices=list(map(str, field.get("enum", []))),
        model_task=_MODEL_TASKS.get(name),
    )


def _describe_device(device_name: str) -> str:
    from histobridge.models import choose_device  # Not every job needs torch.

    return choose_device(device_name).description


def _list_settings_types(base: type[Settings]) -> Iterator[type[Settings]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _list_settings_types(subclass)
