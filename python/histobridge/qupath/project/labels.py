"""A project's annotations as the input of fine-tuning, read by the same Java code as in the menu."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from histobridge.core.progress import Progress
from histobridge.qupath.project import jvm
from histobridge.qupath.service.conversion.training_labels import ProjectLabels
from histobridge.qupath.service.message import Message
from histobridge.training.finetuning.labels import LabelledImage


@contextmanager
def open_labeled_images(
    project: Path, progress: Progress | None = None, qupath_home: Path | None = None
) -> Iterator[list[LabelledImage]]:
    """Yield each image or TMA core of `project` that the user annotated. The project is not changed."""
    with jvm.open_project(project, qupath_home) as paquo_project:
        with jvm.translate_java_exceptions(str(project)):
            labels_class = jvm.load_class("histobridge.qupath.labels.ProjectLabels")
            java_labels = labels_class(paquo_project.java_object, None, jvm.create_monitor(progress or Progress()))
        with closing(java_labels.pixels()) as pixels:
            labels = ProjectLabels.from_message(Message.decode(bytes(java_labels.encode())))
            for note in labels.format_exclusions():
                logging.getLogger(__name__).warning(note)
            yield labels.build_labeled_images(_InProcessHost(pixels))


@dataclass(frozen=True)
class _InProcessHost:
    """Adapts Java's `ProjectPixels` to `Host`."""

    pixels: jvm.JavaObject

    def read_pixels(self, level: int, x: int, y: int, width: int, height: int, /) -> bytes:
        with jvm.translate_java_exceptions("An image cannot be read"):
            return bytes(self.pixels.read(level, x, y, width, height))
