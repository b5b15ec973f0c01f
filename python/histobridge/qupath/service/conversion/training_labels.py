"""The user's annotations in a project, from Java's `ProjectLabels`, as the input of fine-tuning."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely
from pydantic import Field
from shapely.geometry.base import BaseGeometry

from histobridge.core.arrays import Array
from histobridge.objects.classes import CELL_CLASSES, normalize_class_name
from histobridge.qupath.service.conversion.review import Annotation
from histobridge.qupath.service.host import DisplayedImage, Host, ImageHost
from histobridge.qupath.service.message import Points, Record, ValidArea
from histobridge.training.finetuning.labels import NOT_TIL, AnnotatedRegion, LabelledImage, Labels


class TmaCore(Record):
    name: str
    outline: ValidArea
    patient: str


class AnnotatedImage(Record):
    image: DisplayedImage
    name: str
    patient: str
    cores: list[TmaCore]
    annotations: list[Annotation] = Field(alias="regions")
    points: dict[str, Points]  # the user's, by class
    reclassified_tils: dict[str, Points] = Field(alias="relabelled")  # the model's, by the class that the user gave
    model_tils: Points

    def split_by_patient(self, host: Host) -> Iterator[LabelledImage]:
        """Yield the image, or else each TMA core, since the patient of a TMA's entry is not that of its cores."""
        create_image = partial(LabelledImage, open=partial(self.image.open, host), labels=self._build_labels())
        if not self.cores:
            yield create_image(self.name, patient=self.patient)
        covered_area: BaseGeometry = shapely.Polygon()
        for core in self.cores:
            roi = core.outline.difference(covered_area)
            yield create_image(f"{self.name}: {core.name}", patient=core.patient, roi=roi)
            covered_area = covered_area.union(core.outline)

    def _build_labels(self) -> Labels:
        points: dict[str, list[Array]] = defaultdict(list)
        for name, xy in self.points.items():
            points[normalize_class_name(name)].append(xy)
        for name, xy in self.reclassified_tils.items():
            class_name = normalize_class_name(name)
            points[class_name if class_name in CELL_CLASSES else NOT_TIL].append(xy)
        return Labels(
            [AnnotatedRegion(item.region, item.fingerprint, item.original_shape) for item in self.annotations],
            {name: np.concatenate(parts) for name, parts in points.items()},
            self.model_tils,
        )


class ProjectLabels(Record):
    images: list[AnnotatedImage]
    exclusion_reasons: list[str] = Field(alias="leftOut")  # one for each annotated image that cannot be used

    def build_labeled_images(self, host: Host) -> list[LabelledImage]:
        return [
            labeled_image
            for index, image in enumerate(self.images)
            for labeled_image in image.split_by_patient(ImageHost(host, index))
        ]

    def format_exclusions(self) -> list[str]:
        return [f"Left out: {reason}" for reason in self.exclusion_reasons]
