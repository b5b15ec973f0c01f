"""The IHC pipeline: align the slides, validate the alignment in each tile, and propose labels in the valid tiles."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from histobridge.cells import COARSEST_PIXEL_UM, detect_in_tiles
from histobridge.core.arrays import Mask
from histobridge.core.errors import Parameter
from histobridge.core.parallelism import restore_opencv_threads
from histobridge.core.progress import Progress
from histobridge.core.warnings import ResultWarning, WarningCode
from histobridge.ihc.alignment import CELL_LEVEL_UM, WINDOW_PX, Alignment, align_sections
from histobridge.ihc.figures import draw_figures
from histobridge.ihc.result import IhcResult, NoProposalsError
from histobridge.ihc.sections import Section
from histobridge.ihc.settings import IhcSettings
from histobridge.ihc.tiles import AlignedTile, align_tile, segment_tile
from histobridge.io.provenance import describe_image
from histobridge.objects import RASTER_PIXEL_UM, Region, morphology
from histobridge.objects.classes import CELLS_ANALYZED, STROMA, TUMOR
from histobridge.objects.coverage import find_coverage
from histobridge.slides import Slide

_COARSEST_REGION_PIXEL_UM = 2
_MIN_TILE_UM = 256
_MIN_COMPONENT_UM2 = 150
_MAX_UNMATCHED_FRACTION = 0.005  # without a warning
_REVIEW_NOTES = {
    "til": f"Review the points before training: inside '{CELLS_ANALYZED}', every unmarked cell counts as no TIL.",
    "cytokeratin": (
        "Review the regions before training: in-situ and normal epithelium are proposed as Tumor too, and necrosis "
        "as Tumor or Stroma."
    ),
}


@restore_opencv_threads()
def propose_labels(
    he: Slide,
    ihc: Slide,
    settings: IhcSettings | None = None,
    progress: Progress | None = None,
    region: BaseGeometry | None = None,
) -> IhcResult:
    """Align an immunostain to its H&E, and propose TIL points, or Tumor and Stroma regions, for review.

    Args:
        he: The H&E slide.
        ihc: The same or the next section, with a DAB stain.
        settings: The marker and the thresholds.
        progress: Reports progress, and cancels.
        region: Where to propose labels, in full-resolution pixels of `he`. The whole slides are aligned regardless.

    Returns:
        The `regions`, `til_xy`, `alignment` and `summary`, which `write_proposals` saves.

    Raises:
        NoProposalsError: The slides align, but the alignment or the stain is inadequate for labels.
        HistoBridgeError: The slides cannot be aligned, their pixels are too coarse, or `region` is outside `he`.
    """
    settings, progress = settings or IhcSettings(), progress or Progress()
    proposes_points, thread_count = settings.marker == "til", settings.thread_count
    coarsest_um = COARSEST_PIXEL_UM if proposes_points else _COARSEST_REGION_PIXEL_UM
    for slide in (he, ihc):
        slide.check_resolution(coarsest_um, "take labels from an immunostain")
    sections = Section.from_slide(he, progress, thread_count), Section.from_slide(ihc, progress, thread_count)
    coverage = find_coverage(he, region, 0, progress, thread_count)
    alignment = align_sections(*sections, progress, thread_count)
    grid, roi_mask = coverage.grid, coverage.candidate_mask & coverage.roi_mask
    provenance = _describe_inputs(he, ihc, settings, region)

    def create_refusal(*parts: str | Parameter, tiles: Sequence[AlignedTile] = ()) -> NoProposalsError:
        figures = draw_figures(*sections, alignment, tiles, grid, {}, np.empty((0, 2)))
        note = "".join(p if isinstance(p, str) else f"the {IhcSettings.model_fields[p.name].title}" for p in parts)
        return NoProposalsError.from_result(
            IhcResult(alignment, figures, he.pixel_size, provenance, [note], refusal=parts)
        )

    if reason := _find_alignment_defect(alignment, he, ihc, settings):
        raise create_refusal(reason)

    um_per_px = CELL_LEVEL_UM if proposes_points else max(alignment.um_per_px or 0, 2)
    boxes = grid.plan_tiles(roi_mask, max(_MIN_TILE_UM, WINDOW_PX * um_per_px))
    matches = progress.map_in_threads(
        "Checking each tile", lambda box: align_tile(*sections, alignment, box, um_per_px), boxes, thread_count
    )
    tiles = [tile for tile in matches if tile]
    nuclei_xy = np.empty((0, 2))
    if proposes_points:
        nuclei_xy = detect_in_tiles(he, [tile.box for tile in tiles], settings, progress).xy
    nuclei_um = KDTree(nuclei_xy * he.pixel_size.xy_um)
    segmentations = progress.map_in_threads(
        "Reading the stain", lambda tile: segment_tile(*sections, tile, nuclei_um, settings), tiles, thread_count
    )
    matched_mask, tissue_mask, dab_mask = (grid.create_mask() for _ in range(3))
    eosin_pixel_count, til_parts_um = 0, [np.empty((0, 2))]
    for tile, segmentation in zip(tiles, segmentations, strict=True):
        window = grid.get_window(tile.box)
        matched_mask[window] = segmentation.matched_mask
        tissue_mask[window], dab_mask[window] = segmentation.tissue_mask, segmentation.dab_mask
        eosin_pixel_count += segmentation.eosin_pixel_count
        til_parts_um.append(segmentation.til_xy_um)
    matched_mask &= roi_mask
    til_xy = (np.vstack(til_parts_um) / he.pixel_size.xy_um).round(2)
    til_xy = til_xy[grid.contains_points(matched_mask, til_xy)]
    class_masks = {CELLS_ANALYZED: matched_mask}
    if not proposes_points:
        class_masks = _build_tissue_masks(matched_mask, tissue_mask, dab_mask, alignment)

    if not matched_mask.any():
        raise create_refusal(f"{ihc.name} does not match {he.name} anywhere in that region; choose another.")
    if eosin_pixel_count > max(np.count_nonzero(dab_mask), 0.1 * np.count_nonzero(tissue_mask)):
        reason = f"{ihc.name} is pink, not brown; name the H&E first, and then a slide stained with DAB."
        raise create_refusal(reason, tiles=tiles)
    if not (len(til_xy) if proposes_points else class_masks[TUMOR].any()):
        # A failed stain would otherwise give training only negative labels.
        reason = f"Nothing on {ihc.name} is positive; check the stain, or lower "
        raise create_refusal(reason, Parameter("dab_threshold"), ".", tiles=tiles)

    tissue_xy = sections[0].tissue_um / he.pixel_size.xy_um
    tissue_xy = tissue_xy[grid.contains_points(roi_mask, tissue_xy)]
    unmatched_fraction = float(1 - np.mean(grid.contains_points(matched_mask, tissue_xy))) if len(tissue_xy) else 0
    warnings = []
    if unmatched_fraction > _MAX_UNMATCHED_FRACTION:
        warnings.append(ResultWarning.create(WarningCode.UNMATCHED_TISSUE, fraction=unmatched_fraction))
    return IhcResult(
        alignment,
        draw_figures(*sections, alignment, tiles, grid, class_masks, til_xy),
        he.pixel_size,
        provenance,
        notes=[_REVIEW_NOTES[settings.marker], *(warning.message for warning in warnings)],
        warnings=warnings,
        regions=[Region(name, polygon) for name, mask in class_masks.items() for polygon in grid.trace_polygons(mask)],
        til_xy=til_xy,
        areas_mm2={name: round(morphology.compute_area_mm2(mask), 6) for name, mask in class_masks.items()},
    )


def _find_alignment_defect(alignment: Alignment, he: Slide, ihc: Slide, settings: IhcSettings) -> str | None:
    """Return why `alignment` is inadequate for `settings.marker`, or None."""
    prefix = f"{ihc.name} fits {he.name} within {alignment.error_um:.1f} µm"
    if alignment.um_per_px is None:
        return f"{prefix} in outline, but the tissue inside does not match; use the same or the very next section."
    if settings.marker == "til" and not alignment.shows_same_cells:
        return f"{prefix}, but their nuclei do not match, as in serial sections; TIL points need the section restained."
    if alignment.error_um > settings.max_error_um:
        return f"{prefix}, which is over the limit of {settings.max_error_um:g} µm; use a less distorted section."
    return None


def _build_tissue_masks(matched_mask: Mask, tissue_mask: Mask, dab_mask: Mask, alignment: Alignment) -> dict[str, Mask]:
    """Return the Tumor and Stroma masks, each eroded at their common border by the alignment's error."""
    gap_um = max(alignment.error_um, RASTER_PIXEL_UM if alignment.shows_same_cells else 2 * RASTER_PIXEL_UM)
    tissue_mask = morphology.fill_holes(tissue_mask, _MIN_COMPONENT_UM2) & matched_mask
    masks = {
        TUMOR: tissue_mask & ~morphology.dilate_mask(matched_mask & ~dab_mask, gap_um),
        STROMA: tissue_mask & ~morphology.dilate_mask(dab_mask, gap_um),
    }
    return {name: mask & ~morphology.find_small_components(mask, _MIN_COMPONENT_UM2) for name, mask in masks.items()}


def _describe_inputs(he: Slide, ihc: Slide, settings: IhcSettings, region: BaseGeometry | None) -> dict[str, object]:
    provenance = describe_image(he, region) | {
        "ihc_image": ihc.name,
        "ihc_pixel_size_um": ihc.pixel_size.xy_um.tolist(),
        "settings": settings.model_dump(include={"marker", "dab_threshold", "max_error_um"}),
    }
    if settings.marker == "til":
        from histobridge.models import describe_run  # Regions need no torch.

        network_provenance = describe_run(he, settings, region)
        provenance |= {key: network_provenance[key] for key in ("device", "models")}
    return provenance
