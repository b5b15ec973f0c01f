"""DAB-positive pixels and cells, by color deconvolution and thresholds."""

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from histobridge.core.arrays import Array, Mask
from histobridge.ihc.sections import blur_gaussian
from histobridge.objects.morphology import ConnectedComponents

# Hematoxylin and DAB from Ruifrok and Johnston (2001), and the residual.
_STAIN_VECTORS = np.array([(0.650, 0.704, 0.286), (0.268, 0.570, 0.776), (0.636, -0.710, 0.302)])
_UNMIXING = np.linalg.inv(_STAIN_VECTORS).astype(np.float32)
_MEMBRANE_RADII_UM = np.arange(2, 4.6, 0.5)  # of a lymphocyte
_RAY_COUNT, _MIN_POSITIVE_RAY_COUNT = 16, 13
_MIN_CELL_RADIUS_UM, _MAX_CELL_RADIUS_UM = 3, 7
_MAX_NUCLEUS_UM2 = 120


def threshold_dab_and_eosin(density: Array, threshold: float) -> tuple[Mask, Mask]:
    """Return the DAB and eosin masks. Eosin also unmixes as DAB, and differs in the residual."""
    _, dab, residual = np.moveaxis(blur_gaussian(density, 0.7) @ _UNMIXING, -1, 0)
    is_eosin = residual < -0.2 * dab - 0.02
    return (dab >= threshold) & ~is_eosin, (dab >= threshold / 4) & is_eosin


def find_positive_cells(dab_mask: Mask, um_per_px: float, nuclei_um: Array) -> Array:
    """Return the `nuclei_um` that DAB surrounds, then the centers of positive cells that have no detected nucleus.

    The DAB of an adjacent cell lies on one side only.
    """
    angles = np.arange(_RAY_COUNT) * 2 * np.pi / _RAY_COUNT
    rays_um = np.column_stack([np.cos(angles), np.sin(angles)])[:, None] * _MEMBRANE_RADII_UM[:, None]
    x, y = np.moveaxis(((nuclei_um[:, None, None] + rays_um) / um_per_px).astype(int), -1, 0)
    samples = dab_mask[y.clip(0, dab_mask.shape[0] - 1), x.clip(0, dab_mask.shape[1] - 1)]
    positive_um = nuclei_um[samples.any(2).sum(1) >= _MIN_POSITIVE_RAY_COUNT]

    depth_um = cv2.distanceTransform(fill_nuclei(dab_mask, um_per_px).view(np.uint8), cv2.DIST_L2, 5) * um_per_px
    is_peak = depth_um == ndimage.maximum_filter(depth_um, round(2 * _MAX_CELL_RADIUS_UM / um_per_px))
    is_peak &= (depth_um >= _MIN_CELL_RADIUS_UM) & (depth_um <= _MAX_CELL_RADIUS_UM)
    peaks_um = (np.argwhere(is_peak)[:, ::-1] + 0.5) * um_per_px
    duplicates = KDTree(peaks_um).query_pairs(_MAX_CELL_RADIUS_UM, output_type="ndarray")[:, 1]
    peaks_um = np.delete(peaks_um, duplicates, axis=0)
    is_undetected = KDTree(nuclei_um).query(peaks_um)[0] > _MEMBRANE_RADII_UM[-1]
    is_undetected &= KDTree(positive_um).query(peaks_um)[0] > _MAX_CELL_RADIUS_UM
    return np.vstack([positive_um, peaks_um[is_undetected]])


def fill_nuclei(dab_mask: Mask, um_per_px: float) -> Mask:
    """Fill the holes that unstained nuclei leave in stained membranes and cytoplasm."""
    holes = ConnectedComponents(~dab_mask, connectivity=4)
    return dab_mask | holes.select_mask(holes.pixel_counts * um_per_px**2 <= _MAX_NUCLEUS_UM2)
