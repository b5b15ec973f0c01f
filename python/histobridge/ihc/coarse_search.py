"""Initial matrices for the alignment: cross-correlation over all rotations and reflections at low resolution."""

from itertools import product

import cv2
import numpy as np
from scipy import fft

from histobridge.core.arrays import Array
from histobridge.core.progress import Progress
from histobridge.ihc.sections import Section, extract_pattern

_MAX_SMALLER_PX, _MAX_LARGER_PX = 128, 1024  # extent of the tissue on the two slides
_ROTATION_STEP_DEGREES = 3
_MAX_MATRIX_COUNT = 4


def find_initial_matrices(
    he: Section, ihc: Section, progress: Progress, thread_count: int
) -> tuple[list[Array], float]:
    """Return distinct matrices by decreasing correlation, and the pixel size of the search."""
    he_um, ihc_um = (float(np.ptp(_get_bounds_um(section), axis=0).max()) for section in (he, ihc))
    um_per_px = max(min(he_um, ihc_um) / _MAX_SMALLER_PX, max(he_um, ihc_um) / _MAX_LARGER_PX, 1)
    if he_um <= ihc_um:
        return _search_poses(he, ihc, um_per_px, progress, thread_count), um_per_px
    inverses = _search_poses(ihc, he, um_per_px, progress, thread_count)
    return [cv2.invertAffineTransform(matrix) for matrix in inverses], um_per_px


def _get_bounds_um(section: Section) -> Array:
    return np.asarray(np.percentile(section.tissue_um, [0.1, 99.9], axis=0))


def _read_pattern(section: Section, um_per_px: float) -> tuple[Array, Array]:
    """Return the tissue's pattern and its corner in µm. It excludes the image's edge, which matches any other edge."""
    start_um, stop_um = _get_bounds_um(section)
    start_um = np.maximum(start_um - 4 * um_per_px, um_per_px)
    stop_um = np.minimum(stop_um + 5 * um_per_px, (section.slide.width_um, section.slide.height_um)) - um_per_px
    width, height = np.maximum((stop_um - start_um) // um_per_px, 1).astype(int).tolist()
    return extract_pattern(section.read_density(um_per_px, start_um, (width, height))), start_um


def _search_poses(
    smaller: Section, larger: Section, um_per_px: float, progress: Progress, thread_count: int
) -> list[Array]:
    moving, moving_corner_um = _read_pattern(smaller, um_per_px)
    fixed, fixed_corner_um = _read_pattern(larger, um_per_px)
    side = int(np.hypot(*moving.shape)) + 2
    shape = [fft.next_fast_len(length + side, real=True) for length in fixed.shape]
    spectrum, center_px = fft.rfft2(fixed, shape), np.array(moving.shape[::-1]) / 2

    def score_pose(pose: tuple[int, int]) -> tuple[float, Array]:
        angle, x_sign = np.radians(pose[0]), pose[1]
        linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (x_sign, 1)
        warp = np.column_stack([linear, (side - 1) / 2 - linear @ (center_px - 0.5)])
        scores = fft.irfft2(spectrum * fft.rfft2(cv2.warpAffine(moving, warp, (side, side)), shape).conj(), shape)
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        shift_px = np.where(peak >= fixed.shape, peak - shape, peak)[::-1]
        target_um = fixed_corner_um + (shift_px + side / 2) * um_per_px
        return scores.max(), np.column_stack([linear, target_um - linear @ (moving_corner_um + center_px * um_per_px)])

    poses = list(product(range(0, 360, _ROTATION_STEP_DEGREES), (1, -1)))
    candidates = progress.map_in_threads("Searching rotations", score_pose, poses, thread_count)
    matrices: list[Array] = []
    for _, matrix in sorted(candidates, key=lambda candidate: -candidate[0]):
        if all(np.abs(matrix - other)[:, :2].max() > 0.12 for other in matrices):
            matrices.append(matrix)
    return matrices[:_MAX_MATRIX_COUNT]
