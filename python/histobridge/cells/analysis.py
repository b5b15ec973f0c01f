"""The cell pipeline: detect or accept outlines, expand nuclei into cells, and measure them."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from histobridge.cells.detection.nuclei import describe_detection, detect_nuclei
from histobridge.cells.geometry.centroids import locate_measurable
from histobridge.cells.geometry.expansion import expand_nuclei
from histobridge.cells.geometry.outlines import MAX_WIDTH_UM, OutlinedCells
from histobridge.cells.measurements.pipeline import measure_cells
from histobridge.cells.result import CellResult
from histobridge.cells.settings import CellJobSettings
from histobridge.core.errors import HistoBridgeError
from histobridge.core.parallelism import restore_opencv_threads, set_thread_count
from histobridge.core.progress import Progress
from histobridge.io.provenance import describe_image
from histobridge.slides import Slide

if TYPE_CHECKING:
    import pandas as pd

COARSEST_MEASURED_PIXEL_UM = 2


def cell_table(
    slide: Slide,
    settings: CellJobSettings | None = None,
    progress: Progress | None = None,
    region: BaseGeometry | None = None,
    given: OutlinedCells | None = None,
) -> pd.DataFrame:
    """Measure the cells of a slide, and return the table that `cells.parquet` would hold.

    Args:
        slide: An H&E slide.
        settings: The settings of detection, expansion and measurement.
        progress: Reports progress, and cancels.
        region: In full-resolution pixels. Only cells whose centroid is inside are measured or count as neighbors.
        given: Cells from `read_cells` to measure. By default, nuclei are detected.

    Returns:
        A row for each cell: `Object ID`, `x`, `y`, `class` and the 160 measurements.

    Raises:
        HistoBridgeError: The slide's pixels are too coarse, the model cannot be loaded, or `region` or `given` is
            outside the slide.
    """
    table: pd.DataFrame = analyze_cells(slide, settings, progress, region, given).to_arrow().to_pandas()
    return table


@restore_opencv_threads()
def analyze_cells(
    slide: Slide,
    settings: CellJobSettings | None = None,
    progress: Progress | None = None,
    region: BaseGeometry | None = None,
    given: OutlinedCells | None = None,
    measure: bool = True,
) -> CellResult:
    """Outline and measure the cells of a slide.

    Args:
        slide: An H&E slide.
        settings: The settings of detection, expansion and measurement.
        progress: Reports progress, and cancels.
        region: In full-resolution pixels. Only cells whose centroid is inside are measured or count as neighbors.
        given: Cells from `read_cells` to measure. By default, nuclei are detected.
        measure: If False, nuclei are neither expanded nor measured.

    Returns:
        The outlines, measurements and `summary`, which `write_cells` saves.

    Raises:
        HistoBridgeError: The slide's pixels are too coarse, the model cannot be loaded, or `region` or `given` is
            outside the slide.
    """
    settings, progress = settings or CellJobSettings(), progress or Progress()
    set_thread_count(settings.thread_count)
    if measure:
        slide.check_resolution(COARSEST_MEASURED_PIXEL_UM, "measure cells")
    if given is None:
        cells = detect_nuclei(slide, settings, progress, region)
        provenance = describe_detection(slide, settings, region)
    else:
        cells, provenance = _select_input_cells(given, slide, region), describe_image(slide, region)
    values = None
    if measure:
        cells = expand_nuclei(cells, slide, settings, progress, settings.thread_count)
        pa.default_memory_pool().release_unused()  # The table needs the memory of the replaced outlines.
        values = measure_cells(cells, slide, settings, progress, settings.thread_count)
    return CellResult(cells, settings, values, slide.pixel_size, provenance)


def _select_input_cells(cells: OutlinedCells, slide: Slide, region: BaseGeometry | None) -> OutlinedCells:
    if all(np.isnan(locate_measurable(outlines, slide)[0]).all() for outlines in (cells.nuclei, cells.boundaries)):
        raise HistoBridgeError(
            f"No given outline lies on {slide.name} and is under {MAX_WIDTH_UM} µm wide; "
            "give outlines of this image's cells, in its full-resolution pixels."
        )
    return cells if region is None else cells.take(np.flatnonzero(shapely.intersects_xy(region, cells.xy)))
