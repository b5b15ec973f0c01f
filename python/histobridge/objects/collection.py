"""All objects of one image: the input and output of jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shapely.geometry.base import BaseGeometry

from histobridge.core.arrays import Array
from histobridge.objects.cells import Cells
from histobridge.objects.heatmap import Heatmap
from histobridge.objects.regions import Region
from histobridge.slides import PixelSize


@dataclass(frozen=True)
class InputAudit:
    """What remains of a result in objects that were read from a file or from QuPath."""

    model_til_count: int  # the network's TILs, including those that the user gave another class
    model_til_xy: Array  # positions to validate against a slide's pixels
    has_heatmap: bool
    run_count: int = 1
    scope_count: int = 1  # TMA cores or annotations that need a score each
    scope_outline: BaseGeometry | None = None  # the one core or annotation that was scored


@dataclass(frozen=True)
class Objects:
    """The regions, cells and heatmaps of an image, in its full-resolution pixels."""

    regions: Sequence[Region] = ()
    cells: Cells = field(default_factory=Cells)
    heatmap: Heatmap | None = None
    name: str = "The objects"
    pixel_size: PixelSize | None = None
    provenance: dict[str, object] = field(default_factory=dict)
    # Encoded features that are written verbatim. They include the first `stored_cell_count` of `cells`.
    stored_features: Iterable[bytes] = ()
    stored_cell_count: int = 0
    unused_classes: Sequence[str] = ()
    confidence: Heatmap | None = None  # the tissue network's mean probability of the predicted class, from 0 to 1
    audit: InputAudit | None = None
