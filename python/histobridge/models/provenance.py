"""The provenance of a result that networks produced. It includes no path of the user's machine."""

from collections.abc import Iterable

from shapely.geometry.base import BaseGeometry

from histobridge.core.settings import RunSettings
from histobridge.io.provenance import describe_image
from histobridge.models.channels import Task
from histobridge.models.model import load_model
from histobridge.models.runtime.device import choose_device
from histobridge.slides import Slide

_MODEL_SETTINGS: dict[Task, str] = {"tissue": "tissue_model", "cells": "cell_model"}


def describe_models(settings: RunSettings) -> dict[str, object]:
    """Return the checksum, thresholds and terms of each model for which `settings` has a field."""
    cards = (
        load_model(task, getattr(settings, name), settings.device).card
        for task, name in _MODEL_SETTINGS.items()
        if hasattr(settings, name)
    )
    return {card.task: card.model_dump(include={"sha256", "thresholds", "terms"}) for card in cards}


def describe_run(
    slide: Slide, settings: RunSettings, region: BaseGeometry | None, exclude: Iterable[str] = ()
) -> dict[str, object]:
    """Return the image, device, models and settings of a run, without paths and the settings in `exclude`."""
    return describe_image(slide, region) | {
        "device": choose_device(settings.device).description,
        "models": describe_models(settings),
        "settings": settings.model_dump(exclude={*_MODEL_SETTINGS.values(), "calibration", *exclude}),
    }
