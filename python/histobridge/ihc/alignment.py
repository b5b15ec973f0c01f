"""Affine registration: initial matrices are refined from coarse to fine, and validated on independent windows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from histobridge.core.arrays import Array
from histobridge.core.errors import HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.ihc.coarse_search import find_initial_matrices
from histobridge.ihc.sections import INTERIOR_LEVEL_UM, Section, match_window, transform_points
from histobridge.ihc.summary import AlignmentSummary

CELL_LEVEL_UM = 1.0  # At this pixel size, the pattern resolves single nuclei.
WINDOW_PX = 64
_SAME_CELLS_CORRELATION = 0.5  # Ducts and fibers continue into the next section, and give a lower correlation.
_MAX_WINDOW_COUNT, _MIN_MATCH_COUNT = 64, 10
_MIN_MATCHED_FRACTION = 0.5
_MAX_STRETCH = 1.25


@dataclass(frozen=True)
class Alignment:
    """An affine transform, and its residuals at sample points."""

    matrix: Array  # from H&E µm to immunostain µm
    um_per_px: float | None  # the finest level at which most windows match; None if only the outlines match
    points_um: Array  # on the H&E: window centers, or points of the tissue outline
    shifts_um: Array  # the residual at each point; NaN where there is no match
    correlation: float = 0  # the median over the windows

    @property
    def errors_um(self) -> Array:
        """The length of the residual at each matched point."""
        errors_um = np.hypot(*self.shifts_um.T)
        return np.asarray(errors_um[np.isfinite(errors_um)])

    @property
    def error_um(self) -> float:
        return float(np.median(self.errors_um))

    @property
    def error_p90_um(self) -> float:
        return float(np.percentile(self.errors_um, 90))

    @property
    def has_enough_matches(self) -> bool:
        return len(self.errors_um) >= max(_MIN_MATCH_COUNT, _MIN_MATCHED_FRACTION * len(self.points_um))

    @property
    def matches_interior(self) -> bool:
        return self.um_per_px is not None and self.um_per_px <= INTERIOR_LEVEL_UM

    @property
    def shows_same_cells(self) -> bool:
        return self.um_per_px == CELL_LEVEL_UM and self.correlation >= _SAME_CELLS_CORRELATION

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix[:, :2]) < 0)

    @property
    def rotation_degrees(self) -> float:
        """Clockwise, after any horizontal reflection."""
        (a, b), (c, d) = self.matrix[:, :2] * (-1 if self.is_mirrored else 1, 1)
        return float(np.degrees(np.arctan2(c - b, a + d)) % 360)

    @property
    def stretches(self) -> Array:
        return np.linalg.svd(self.matrix[:, :2], compute_uv=False)

    @property
    def is_plausible(self) -> bool:
        return bool(np.abs(np.log(self.stretches)).max() < np.log(_MAX_STRETCH))

    def get_search_radius_px(self, um_per_px: float) -> int:
        """Return a search radius that covers nearly all residuals."""
        return int(np.clip(2.5 * self.error_p90_um / um_per_px, 12, 48))

    def summarize(self) -> AlignmentSummary:
        return AlignmentSummary(
            error_um=round(self.error_um, 2),
            error_p90_um=round(self.error_p90_um, 2),
            places_checked=len(self.points_um),
            places_matched=len(self.errors_um),
            matched_at_um_per_px=self.um_per_px,
            correlation=round(self.correlation, 3),
            shows_same_cells=self.shows_same_cells,
            rotation_degrees=round(self.rotation_degrees, 2),
            mirrored=self.is_mirrored,
            stretches=self.stretches.round(4).tolist(),
            he_um_to_ihc_um=self.matrix.tolist(),
        )


def align_sections(he: Section, ihc: Section, progress: Progress, thread_count: int = 1) -> Alignment:
    """Align the tissue's interior, or else its outline. Raise `HistoBridgeError` if neither fits."""
    initial_matrices, coarse_um = find_initial_matrices(he, ihc, progress, thread_count)
    levels_um = [float(2**power) for power in range(max(round(np.log2(coarse_um / 1.5)), 0), -1, -1)]

    def measure_residuals(matrix: Array, um_per_px: float, radius_px: int, seed: int) -> Alignment:
        def match_point(point_um: Array) -> list[float]:
            corner_um = point_um - WINDOW_PX * um_per_px / 2
            match = match_window(he, ihc, matrix, um_per_px, corner_um, (WINDOW_PX, WINDOW_PX), radius_px)
            return [*match.shift_um, match.correlation] if match else [np.nan, np.nan, 0]

        points_um = _sample_window_centers(he, ihc, matrix, um_per_px, seed)
        rows = list(progress.map_in_threads("Aligning", match_point, list(points_um), thread_count))
        matches = np.reshape(rows, (-1, 3))
        return Alignment(matrix, um_per_px, points_um, matches[:, :2], float(np.median(matches[:, 2])) if rows else 0)

    for matrix in initial_matrices:
        best: Alignment | None = None
        for um_per_px in levels_um:
            radius_px = best.get_search_radius_px(um_per_px) if best else 16
            candidate = measure_residuals(best.matrix if best else matrix, um_per_px, radius_px, seed=0)
            if len(candidate.errors_um) >= _MIN_MATCH_COUNT:
                candidate = measure_residuals(_fit_matrix(candidate, um_per_px), um_per_px, radius_px, seed=1)
            if candidate.has_enough_matches:
                best = candidate
            elif best and best.matches_interior:
                break
        if best and best.matches_interior and best.is_plausible:
            return best
    outline_fits = [fit for matrix in initial_matrices if (fit := _align_outlines(he, ihc, matrix, coarse_um))]
    if len(outline_fits) == 1:  # A round or square outline has several fits, and is ambiguous.
        return outline_fits[0]
    raise HistoBridgeError(
        f"{ihc.slide.name} cannot be aligned to {he.slide.name}, as no rotation or reflection makes most of their "
        "tissue match; check that they are the same or neighbouring sections, and both pixel sizes."
    )


def _align_outlines(he: Section, ihc: Section, matrix: Array, tolerance_um: float) -> Alignment | None:
    """Refine `matrix` by iterative closest point on the tissue outlines. Return None if they do not fit."""
    he_outline_um, ihc_outline_um = he.trace_outline_um(), ihc.trace_outline_um()
    if min(len(he_outline_um), len(ihc_outline_um)) < 4 * _MAX_WINDOW_COUNT:
        return None
    points_um = he_outline_um[np.linspace(0, len(he_outline_um) - 1, _MAX_WINDOW_COUNT).astype(int)]
    tree = KDTree(ihc_outline_um)
    for _ in range(20):
        expected_um = transform_points(matrix, points_um)
        shifts_um = (ihc_outline_um[tree.query(expected_um)[1]] - expected_um) @ np.linalg.inv(matrix[:, :2]).T
        alignment = Alignment(matrix, None, points_um, shifts_um)
        matrix = _fit_matrix(alignment, 2 * tolerance_um)
    return alignment if alignment.is_plausible and alignment.error_p90_um < 1.5 * tolerance_um else None


def _sample_window_centers(he: Section, ihc: Section, matrix: Array, um_per_px: float, seed: int) -> Array:
    """Return points on the H&E's tissue whose windows are inside both slides, at least a third of a window apart."""
    points_um = he.tissue_um[np.random.default_rng(seed).integers(len(he.tissue_um), size=4000)].astype(float)
    side_um = WINDOW_PX * um_per_px
    if um_per_px <= INTERIOR_LEVEL_UM:
        points_um = points_um[he.get_depths_um(points_um) > side_um / 4]
    is_on_ihc = ihc.contains_points(transform_points(matrix, points_um), side_um / 2)
    points_um = points_um[he.contains_points(points_um, side_um / 2) & is_on_ihc]
    centers_um: list[Array] = []
    while len(points_um) and len(centers_um) < _MAX_WINDOW_COUNT:
        centers_um.append(points_um[0])
        points_um = points_um[np.abs(points_um - points_um[0]).max(1) >= side_um / 3]
    return np.reshape(centers_um, (-1, 2))


def _fit_matrix(alignment: Alignment, um_per_px: float) -> Array:
    """Fit the residuals by iteratively reweighted least squares, which is robust to false matches and tears."""
    is_matched = np.isfinite(alignment.shifts_um[:, 0])
    points_um, shifts_um = alignment.points_um[is_matched], alignment.shifts_um[is_matched]
    mean_um = points_um.mean(0)
    design = np.column_stack([points_um - mean_um, np.ones(len(points_um))])
    # Collinear points do not determine the stretch across their line; the ridge term leaves it unchanged.
    ridge = np.diag([1.0, 1.0, 0.0]) * (4 * um_per_px) ** 2
    coefficients = np.vstack([np.zeros((2, 2)), np.median(shifts_um, axis=0)])
    for _ in range(20):
        residuals_um = np.hypot(*(design @ coefficients - shifts_um).T)
        weighted = design.T / (1 + (residuals_um / max(1.5 * np.median(residuals_um), um_per_px / 4)) ** 2)
        coefficients = np.linalg.solve(weighted @ design + ridge, weighted @ shifts_um)
    correction = np.eye(3)
    correction[:2] += np.column_stack([coefficients[:2].T, coefficients[2] - mean_um @ coefficients[:2]])
    return np.asarray(alignment.matrix @ correction)
