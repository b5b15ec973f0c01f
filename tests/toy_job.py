"""A complete job that needs no network. For the tests of isolation, it fails as its slide's name says."""

import ctypes
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import shapely
from pydantic import BaseModel, Field

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.settings import Settings
from histobridge.core.warnings import ResultWarning
from histobridge.jobs.definition import BasicResult, JobDefinition, Option
from histobridge.jobs.metrics import Metric
from histobridge.jobs.registry import ENTRY_POINT_GROUP
from histobridge.objects import Cells, Objects, Region


class ToySettings(Settings):
    factor: int = Field(1, ge=1, le=100, title="Factor", description="Multiplies the brightness.")
    model: Path | None = Field(None, title="Model", description="Any file; only its checksum is used.")


class ToySummary(BaseModel):
    brightness: int
    process_id: int
    warnings: list[ResultWarning] = []


@dataclass(frozen=True)
class ToyJob(JobDefinition[ToySettings, ToySummary, BasicResult[ToySummary]]):
    """Measure the brightness of a slide's first pixel."""

    max_brightness: Annotated[int, Option("A brighter slide fails.", "--limit")] = 1000

    name, title = "toy", "Brightness"
    settings_type, summary_type = ToySettings, ToySummary
    metrics = (Metric("brightness", "Brightness", qupath_label="Toy: Brightness", pooling=sum, value_type=int),)

    def run(self, context):
        slide = context.slide
        simulate_fault(context.file.path)
        brightness = int(slide.read_level_region(0, 0, 0, 1, 1)[0, 0, 0]) * self.settings.factor
        if brightness > self.max_brightness:
            raise HistoBridgeError(f"{slide.name} is too bright; give ", Parameter("max_brightness", brightness), ".")
        warnings = [] if brightness else [ResultWarning(code="black", values={}, message="The slide is black.")]
        outline = context.region or shapely.box(0, 0, slide.width, slide.height)
        cells = Cells(shapely.get_coordinates(outline.centroid), np.zeros(1, np.uint8))  # one TIL
        return BasicResult(
            ToySummary(brightness=brightness, process_id=os.getpid(), warnings=warnings),
            Objects([Region("Bright", outline, "model")], cells, pixel_size=slide.pixel_size),
        )


def install_toy_job(directory):
    """Write the entry point that registers the job in each process with `directory` and this module on its path."""
    metadata_directory = directory / "toy_job-0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-job\nVersion: 0\n")
    (metadata_directory / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\ntoy = toy_job:ToyJob\n")
    return directory


def simulate_fault(path):
    marker_file = path.with_suffix(".tried")
    match path.stem:
        case "crash":
            ctypes.string_at(0)
        case "over_limit":
            _arrays = [np.ones(10**7) for _ in range(12)]
            time.sleep(30)
        case "memory_error":
            np.ones(2**50)
        case "hang":
            sleep_long(None)
        case "killed_once" if not marker_file.exists():
            marker_file.touch()
            os.kill(os.getpid(), 9)


def sleep_long(_progress):
    time.sleep(60)


def get_process_id(_progress):
    return os.getpid()
