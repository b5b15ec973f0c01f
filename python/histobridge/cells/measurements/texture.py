"""Haralick texture features in a circle around each cell, including QuPath's deviations from their definitions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from histobridge.cells.jit import jit
from histobridge.cells.settings import MeasureSettings
from histobridge.core.arrays import Array, Rgb
from histobridge.slides import PixelSize, Slide
from histobridge.stains.deconvolution import HE_UNMIXING, OPTICAL_DENSITY_LUT

_CHANNEL_MAXIMA = np.array([2.5, 1.5, 1.5])  # of OD sum, hematoxylin and eosin
_FEATURE_COUNT = 13


def choose_texture_pixel_um(pixel_size: PixelSize, settings: MeasureSettings) -> float:
    """Return a multiple of `pixel_size` if one equals the setting to two decimals, since resampling blurs texture."""
    pixel_um = float(pixel_size.xy_um.mean())
    multiple_um = round(settings.texture_pixel_um / pixel_um) * pixel_um
    return multiple_um if abs(multiple_um - settings.texture_pixel_um) < 0.005 else settings.texture_pixel_um


@dataclass(frozen=True)
class TextureSampler:
    """Samples a slide as QuPath's region requests do: bilinearly, from the nearest finer level."""

    slide: Slide
    settings: MeasureSettings

    @property
    def downsample(self) -> float:
        return choose_texture_pixel_um(self.slide.pixel_size, self.settings) / float(self.slide.pixel_size.xy_um.mean())

    @property
    def level(self) -> int:
        max_downsample = max(self.downsample, 1) * 1.01
        return max(index for index, level in enumerate(self.slide.levels) if level.downsample <= max_downsample)

    def get_windows(self, xy: Array) -> Array:
        """Return left, top, right and bottom. QuPath clips a window only at the right and bottom of the image."""
        size = np.floor(self.settings.texture_diameter_um / self.slide.pixel_size.xy_um + 0.5).astype(np.int64)
        start = (np.floor(xy / self.downsample + 0.5) * self.downsample).astype(np.int64) - size // 2
        return np.hstack([start, np.minimum(start + size, (self.slide.width, self.slide.height))])

    def measure(self, pixels: Rgb, corner: Array, windows: Array) -> Array:
        """`pixels` are from `level`, start at `corner`, and cover the part of `windows` inside the image."""
        bins = self.settings.texture_bins
        unmixing = np.column_stack([np.ones(3), HE_UNMIXING[:, :2]])
        bin_lut = OPTICAL_DENSITY_LUT[None, :, None] * (unmixing * bins / _CHANNEL_MAXIMA)[:, None]
        sizes = np.maximum(np.floor((windows[:, 2:] - windows[:, :2]) / self.downsample + 0.5), 1).astype(np.int64)
        counts = np.arange(2 * sizes.prod(1).max() + 1)
        weighted_logs = counts * np.log2(np.maximum(counts, 1))
        scale = float(self.slide.levels[self.level].downsample)
        return _measure_windows(pixels, corner, windows, sizes, self.downsample, scale, bin_lut, bins, weighted_logs)


@jit
def _measure_windows(
    pixels: Rgb,
    corner: Array,
    windows: Array,
    sizes: Array,
    downsample: float,
    level_downsample: float,
    bin_lut: Array,
    bins: int,
    weighted_logs: Array,
) -> Array:
    features = np.zeros((len(windows), 3, _FEATURE_COUNT))
    cooccurrences, sums = np.empty((4, (bins + 1) ** 2), np.uint32), np.empty((4, 2 * bins), np.int64)
    for cell in range(len(windows)):
        width, height = sizes[cell, 0], sizes[cell, 1]
        columns = _compute_taps(windows[cell, 0], width, downsample, level_downsample, corner[0], pixels.shape[1])
        rows = _compute_taps(windows[cell, 1], height, downsample, level_downsample, corner[1], pixels.shape[0])
        # Gray levels, padded with the value `bins`, which marks pixels outside the circle.
        levels, spans = np.full((3, height + 1, width + 2), bins, np.uint16), np.zeros((height, 2), np.int64)
        center_x, center_y = (width - 1) // 2, (height - 1) // 2
        for y in range(height):
            half_chord = int(math.sqrt(max(width, height) ** 2 / 4 - (y - center_y) ** 2))
            spans[y, 0], spans[y, 1] = max(center_x - half_chord, 0), min(center_x + half_chord + 1, width)
            for x in range(spans[y, 0], spans[y, 1]):
                red, green, blue = _sample_bilinear(pixels, rows, columns, y, x)
                for channel in range(3):
                    value = bin_lut[0, red, channel] + bin_lut[1, green, channel] + bin_lut[2, blue, channel]
                    levels[channel, y, x + 1] = min(max(int(value), 0), bins - 1)
        for channel in range(3):
            _count_cooccurrences(levels[channel], spans, bins, cooccurrences)
            for direction in range(4):
                _accumulate_features(cooccurrences[direction], bins, weighted_logs, sums, features[cell, channel])
    return features.reshape(len(windows), 3 * _FEATURE_COUNT) / 4


@jit
def _compute_taps(start: int, count: int, downsample: float, level_downsample: float, corner: int, size: int) -> Array:
    """Return for each sample along one axis its two adjacent pixels, and the second's weight in 256ths.

    A sample before the start of the image has a weight of -1.
    """
    taps = np.empty((count, 3), np.int64)
    for sample in range(count):
        position = (start + (sample + 0.5) * downsample) / level_downsample
        coordinate = position - 0.5 if downsample > 1 else math.floor(position - 1e-6)
        first = math.floor(coordinate)
        for tap in range(2):
            taps[sample, tap] = min(max(first + tap - corner, 0), size - 1)
        taps[sample, 2] = int((coordinate - first) * 256 + 1e-6) if position >= 0 else -1
    return taps


@jit
def _sample_bilinear(pixels: Rgb, rows: Array, columns: Array, y: int, x: int) -> tuple[Any, Any, Any]:
    y_weight, x_weight = rows[y, 2], columns[x, 2]
    top, bottom, left, right = rows[y, 0], rows[y, 1], columns[x, 0], columns[x, 1]
    if y_weight | x_weight == 0:
        return np.int64(pixels[top, left, 0]), np.int64(pixels[top, left, 1]), np.int64(pixels[top, left, 2])
    if y_weight < 0 or x_weight < 0:
        return 0, 0, 0  # In QuPath, pixels left of or above the image are black.

    def interpolate(channel: int) -> int:
        upper = pixels[top, left, channel] * (256 - x_weight) + pixels[top, right, channel] * x_weight
        lower = pixels[bottom, left, channel] * (256 - x_weight) + pixels[bottom, right, channel] * x_weight
        return int(upper * (256 - y_weight) + lower * y_weight + 32768) >> 16

    return interpolate(0), interpolate(1), interpolate(2)


@jit
def _count_cooccurrences(levels: Array, spans: Array, bins: int, cooccurrences: Array) -> None:
    cooccurrences[:] = 0
    side, one, two = np.uint64(bins + 1), np.uint64(1), np.uint64(2)  # Unsigned indices skip the wraparound check.
    for y in range(len(spans)):
        row, below = levels[y], levels[y + 1]
        for x in range(np.uint64(spans[y, 0]), np.uint64(spans[y, 1])):
            first = row[x + one] * side
            cooccurrences[0, first + row[x + two]] += 1
            cooccurrences[1, first + below[x]] += 1
            cooccurrences[2, first + below[x + one]] += 1
            cooccurrences[3, first + below[x + two]] += 1


@jit
def _accumulate_features(cooccurrences: Array, bins: int, weighted_logs: Array, sums: Array, features: Array) -> None:
    """Add the features of one direction's matrix. `weighted_logs[n]` is n log2 n, and `sums` is scratch space."""
    sums[:] = 0
    marginal, by_sum, by_difference = sums[0], sums[1], sums[2]
    squares, joint_logs = np.int64(0), 0.0
    size, side = np.uint64(bins), np.uint64(bins + 1)
    for low in range(size):
        diagonal = 2 * np.int64(cooccurrences[low * side + low])
        row_total, row_squares, row_logs = np.int64(0), np.int64(0), 0.0
        for high in range(low + np.uint64(1), size):
            count = np.int64(cooccurrences[low * side + high] + cooccurrences[high * side + low])
            marginal[high] += count
            by_sum[low + high] += 2 * count
            by_difference[high - low] += 2 * count
            row_total += count
            row_squares += count * count
            row_logs += weighted_logs[np.uint64(count)]
        marginal[low] += row_total + diagonal
        by_sum[low + low] += diagonal
        by_difference[0] += diagonal
        squares += 2 * row_squares + diagonal * diagonal
        joint_logs += 2 * row_logs + weighted_logs[diagonal]

    total = marginal.sum()
    unit, log_total = 1 / total, math.log2(total)
    first_moment = second_moment = contrast = 0
    inverse_difference = difference_squares = marginal_logs = difference_logs = 0.0
    for level in range(bins):
        first_moment += level * marginal[level]
        second_moment += level * level * marginal[level]
        marginal_logs += weighted_logs[marginal[level]]
        contrast += level * level * by_difference[level]
        inverse_difference += by_difference[level] / (1 + level * level)
        difference_squares += (by_difference[level] * unit) ** 2
        difference_logs += weighted_logs[by_difference[level]]
    # QuPath counts sums of zero-based levels from 2, and so omits the two lowest.
    sum_count = sum_first = sum_second = 0
    sum_logs = 0.0
    for level in range(2, 2 * bins - 1):
        sum_count += by_sum[level]
        sum_first += level * by_sum[level]
        sum_second += level * level * by_sum[level]
        sum_logs += weighted_logs[by_sum[level]]
    sum_average = sum_first * unit
    variance = (second_moment * total - first_moment**2) * unit**2
    entropy, marginal_entropy = log_total - joint_logs * unit, log_total - marginal_logs * unit
    information = max(2 * marginal_entropy - entropy, 0.0) if variance > 0 else 0.0

    features[0] += squares * unit**2
    features[1] += contrast * unit
    features[2] += 1 - contrast * unit / (2 * variance)
    features[3] += variance
    features[4] += inverse_difference * unit
    features[5] += sum_average
    features[6] += max((sum_second - 2 * sum_average * sum_first + sum_average**2 * sum_count) * unit, 0.0)
    features[7] += (sum_count * log_total - sum_logs) * unit
    features[8] += entropy
    features[9] += (difference_squares - 1 / bins) / (bins - 1)  # of the histogram's values, not of differences
    features[10] += log_total - difference_logs * unit
    features[11] += -information / marginal_entropy if variance > 0 else np.nan
    features[12] += math.sqrt(1 - math.exp(-2 * information))
