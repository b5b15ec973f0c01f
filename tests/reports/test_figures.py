import numpy as np
import pytest

from histobridge.objects import Heatmap
from histobridge.reports.figures import SlideView, apply_colormap, draw_heatmap_figure, draw_region_figure
from histobridge.slides import PixelSize


def create_white_view(width_px, um_per_px):
    return SlideView(np.full((width_px // 2, width_px, 3), 255, np.uint8), um_per_px, np.array([1000.0, 500.0]))


@pytest.mark.parametrize(("width_px", "um_per_px", "bar_um"), [(1200, 1, 200), (300, 0.3, 20), (2000, 8, 2000)])
def test_scale_bar_has_its_length(width_px, um_per_px, bar_um):
    row = draw_region_figure(create_white_view(width_px, um_per_px), {}, {})[600 - 56, :, 0] == 0
    _, bar_px, _ = np.diff(np.flatnonzero(np.diff(row)))[::2]
    assert bar_px == round(1200 * bar_um / (width_px * um_per_px))


def test_heatmap_tile_has_its_position_and_color():
    values = np.full((9, 9), np.nan)
    values[2, 5] = 250
    heatmap = Heatmap(values, np.array([1600, 1600]), np.array([200, 400]))
    figure = draw_heatmap_figure(create_white_view(600, 2), heatmap, PixelSize(0.5, 0.25), "", 1000, None)[:500]
    rows, columns = np.nonzero((figure < 255).any(2))
    assert (columns.min(), columns.max() + 1, rows.min(), rows.max() + 1) == (300, 400, 100, 200)
    assert figure[150, 350] == pytest.approx(0.8 * apply_colormap(np.array([[0.25]]))[0, 0] + 0.2 * 255, abs=1)


def test_scale_bar_does_not_cover_a_narrow_view():
    strip = SlideView(np.full((1200, 50, 3), 100, np.uint8), 4, np.zeros(2))
    assert (draw_region_figure(strip, {}, {})[:1200, 575:625] == 100).all()
