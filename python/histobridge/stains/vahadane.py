"""Vahadane's stain normalization: sparse non-negative factorization of optical density."""

from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from histobridge.core.arrays import Array, Rgb

Vector = tuple[float, float, float]

_DENSITY_LUT = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
_SPARSITY = 0.1
_MAX_STAINED_LIGHTNESS = 0.8
_SAMPLE_PIXEL_COUNT, _FIT_PIXEL_COUNT, _MIN_PIXEL_COUNT = 100_000, 8_000, 100
_MAX_ITERATIONS, _TOLERANCE = 100, 2e-4
_MAX_COSINE = 0.996  # Stains within 5° of each other are one stain, and unmixing them would amplify noise.
_MIN_CONCENTRATION = 0.1


class StainProfile(BaseModel):
    """Unit vectors of optical density (natural logarithm), and the 99th percentile of each stain's concentration."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    hematoxylin: Vector = (0.644, 0.684, 0.342)
    eosin: Vector = (0.220, 0.880, 0.421)
    amounts: tuple[float, float] = (1.9, 1.0)

    @property
    def matrix(self) -> Array:
        return np.array([self.hematoxylin, self.eosin])

    @classmethod
    def estimate(cls, pixels: Rgb) -> Self:
        """Return the profile of an image or a stack of patches, or the default one if `pixels` show only glass."""
        colors = pixels.reshape(-1, 3)
        if len(colors) > _SAMPLE_PIXEL_COUNT:
            colors = colors[np.random.default_rng(0).integers(len(colors), size=_SAMPLE_PIXEL_COUNT)]
        density = _DENSITY_LUT[colors]
        stained = density[compute_lightness(colors[None])[0] < _MAX_STAINED_LIGHTNESS]
        if len(stained) < _MIN_PIXEL_COUNT:
            return cls()
        matrix = _factorize(stained[:: -(-len(stained) // _FIT_PIXEL_COUNT)], cls().matrix)
        concentrations = np.percentile(_solve_concentrations(density[None], matrix)[0], 99, axis=0).clip(
            min=_MIN_CONCENTRATION
        )
        return cls(hematoxylin=matrix[0].tolist(), eosin=matrix[1].tolist(), amounts=concentrations.tolist())


def compute_lightness(pixels: Rgb) -> Array:
    """Return CIE L*, from 0 to 1."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)[..., 0] / np.float32(255))


def normalize_stains(pixels: Rgb, source: StainProfile, reference: StainProfile) -> Rgb:
    """Return `pixels` with their stains mapped from the profile `source` to `reference`."""
    mixing = np.divide(reference.amounts, source.amounts)[:, None] * reference.matrix
    exponent = cv2.transform(_solve_concentrations(cv2.LUT(pixels, _DENSITY_LUT), source.matrix), -mixing.T)
    return np.asarray(cv2.convertScaleAbs(cv2.exp(exponent), alpha=255), np.uint8)


def _solve_concentrations(density: Array, stains: Array) -> Array:
    """Solve by non-negative least squares: a negative concentration of eosin would turn dark nuclei green."""
    concentrations: Array = cv2.transform(density, np.linalg.pinv(stains).T)
    cosine = stains[0] @ stains[1]
    concentrations += cv2.transform(np.minimum(concentrations, 0), np.array([[0, cosine], [cosine, 0]]))
    return np.asarray(np.maximum(concentrations, 0, out=concentrations))


def _factorize(density: Array, initial_stains: Array) -> Array:
    """Minimize |density - concentrations · stains|² / 2 + sparsity · |concentrations| over non-negative factors."""
    density, stains = np.ascontiguousarray(density.T, np.float64), initial_stains.copy()
    for _ in range(_MAX_ITERATIONS):
        concentrations, previous_stains = _solve_sparse_concentrations(density, stains), stains.copy()
        gram, moments = concentrations @ concentrations.T, concentrations @ density.T
        for index, other_index in ((0, 1), (1, 0)):
            direction = (moments[index] - gram[index, other_index] * stains[other_index]).clip(min=0)
            if direction.any():
                stains[index] = direction / np.linalg.norm(direction)
        if stains[0] @ stains[1] > _MAX_COSINE:
            return initial_stains
        if np.abs(stains - previous_stains).max() < _TOLERANCE:
            break
    return stains if stains[0, 0] >= stains[1, 0] else stains[::-1]  # Hematoxylin absorbs more red.


def _solve_sparse_concentrations(density: Array, stains: Array) -> Array:
    """Solve the non-negative lasso, which has a closed form for two unit vectors."""
    marginal, cosine = stains @ density - _SPARSITY, stains[0] @ stains[1]
    joint = (marginal - cosine * marginal[::-1]) / (1 - cosine**2)
    return np.asarray(np.where(joint[::-1] > 0, joint, marginal).clip(min=0))
