"""Detection with a real StarDist model, which the tests train on synthetic nuclei."""

import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

from cell_samples import create_slide
from histobridge.cells import analyze_cells, describe_detection
from histobridge.cells.detection import nuclei, stardist
from histobridge.cells.settings import CellJobSettings
from histobridge.core.errors import HistoBridgeError
from histobridge.stains.deconvolution import deconvolve_stains
from requirements import require

RADIUS_PX = 7


def draw_nuclei(side, seed):
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(*[np.arange(16, side - 8, 32)] * 2), -1).reshape(-1, 2)
    centers = grid + rng.integers(-6, 7, grid.shape)
    labels = np.zeros((side, side), np.int32)
    for label, center in enumerate(centers.tolist(), start=1):
        cv2.circle(labels, center, RADIUS_PX, label, -1)
    pixels = np.where(labels[..., None] > 0, (70, 40, 130), (230, 170, 210)) + rng.normal(0, 4, (side, side, 3))
    return pixels.astype(np.uint8), labels, centers + 0.5


def train_model(directory, channels):
    require("stardist", find_spec("stardist"), "needs the stardist extra")
    import keras
    from csbdeep.utils import normalize
    from stardist.models import Config2D, StarDist2D

    keras.utils.set_random_seed(0)
    config = Config2D(
        n_rays=16,
        n_channel_in=channels,
        grid=(2, 2),
        unet_n_depth=1,
        unet_n_filter_base=8,
        net_conv_after_unet=16,
        train_patch_size=(64, 64),
        train_learning_rate=0.004,
        train_tensorboard=False,
    )
    pixels, labels, _ = draw_nuclei(256, 0)
    image = pixels if channels == 3 else deconvolve_stains(pixels)[..., :1]
    data = [normalize(image, 1, 99.8, axis=(0, 1))], [labels]
    StarDist2D(config, "discs", str(directory)).train(
        *data, validation_data=data, epochs=1, steps_per_epoch=500, seed=0
    )
    (directory / "discs" / "thresholds.json").write_text('{"prob": 0.5, "nms": 0.3}')
    return directory / "discs"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("models"), 3)


def detect_cells(pixels, model, pixel_um=0.5, region=None, **settings):
    settings = CellJobSettings(stardist_model=str(model), threads=1, **settings)
    return analyze_cells(create_slide(pixels, pixel_um), settings, region=region)


@pytest.mark.parametrize("zoom", [1, 2])
def test_model_directory_detects_each_nucleus_once(model, zoom):
    pixels, _, centers = draw_nuclei(384, 1)
    result = detect_cells(pixels.repeat(zoom, 0).repeat(zoom, 1), model, 0.5 / zoom, tile_px=128)
    distances, nearest = KDTree(centers).query(result.cells.xy / zoom)
    assert sorted(nearest) == list(range(len(centers)))
    assert distances.mean() < 1
    table = result.table().to_pandas()
    assert table["Nucleus: Area µm^2"].median() == pytest.approx(np.pi * (RADIUS_PX * 0.5) ** 2, rel=0.25)
    assert table["class"].isna().all()


def test_one_channel_model_gets_hematoxylin(tmp_path):
    pixels, _, centers = draw_nuclei(256, 7)
    xy = detect_cells(pixels, train_model(tmp_path, 1)).cells.xy
    assert sorted(KDTree(centers).query(xy, distance_upper_bound=3)[1]) == list(range(len(centers)))


def test_detections_are_independent_of_tile_size_and_region(model):
    pixels = draw_nuclei(384, 2)[0]
    expected_xy = detect_cells(pixels, model).cells.xy
    for result in (
        detect_cells(pixels, model, tile_px=128),
        detect_cells(pixels, model, region=shapely.box(0, 0, 384, 192)),
    ):
        assert KDTree(expected_xy).query(result.cells.xy)[0].max() < 0.05
    assert len(result.cells) == len(expected_xy) / 2


def test_blank_tiles_give_no_cells(model):
    pixels, _, centers = draw_nuclei(256, 3)
    # Low-contrast discs, which per-tile normalization would turn into nuclei.
    blank = 225 + draw_nuclei(768, 4)[0] // 14
    assert len(detect_cells(blank, model, tile_px=128).cells) == 0
    blank[:256, :256] = pixels
    assert len(detect_cells(blank, model, tile_px=128).cells) == len(centers)


def test_published_name_is_resolved_by_the_stardist_registry(model, tmp_path, monkeypatch):
    from csbdeep.models import pretrained
    from keras.src.utils.file_utils import hash_file
    from stardist.models import StarDist2D

    assert "2D_versatile_he" in pretrained.get_registered_models(StarDist2D)[0]
    archive = shutil.make_archive(tmp_path / "discs", "zip", model)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    pretrained.register_model(StarDist2D, "2D_discs", f"file://{archive}", hash_file(archive))
    pixels, _, centers = draw_nuclei(128, 5)
    assert len(detect_cells(pixels, "2D_discs").cells) == len(centers)
    provenance = describe_detection(create_slide(pixels), CellJobSettings(stardist_model="2D_discs"), None)
    assert provenance["models"]["stardist"]["thresholds"] == {"prob": 0.5, "nms": 0.3}
    assert str(tmp_path) not in str(provenance)


def test_missing_model_is_rejected(model, tmp_path):
    pixels = draw_nuclei(128, 6)[0]
    with pytest.raises(HistoBridgeError, match=r"neither a directory nor .*2D_versatile_he"):
        detect_cells(pixels, "2D_versatile_h&e")
    shutil.copy(model / "config.json", tmp_path)
    with pytest.raises(HistoBridgeError, match=r"lacks config\.json or \.h5 weights"):
        detect_cells(pixels, tmp_path)


def test_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setattr(stardist, "find_spec", lambda name: None)
    with pytest.raises(HistoBridgeError, match=r"pip install .\.\[stardist\]"):
        detect_cells(draw_nuclei(128, 0)[0], "2D_versatile_he")


def predict_dark_discs(image, **_options):
    """Stand in for `StarDist2D.predict_instances`, whose coordinates are (row, column)."""
    centers = cv2.connectedComponentsWithStats((image[..., 1] < 0.5).astype(np.uint8))[3][1:]
    points = np.rint(centers[:, ::-1]).astype(int)
    return None, {"points": points, "coord": points[..., None] + RADIUS_PX * np.array([[0, 1, 0, -1], [1, 0, -1, 0]])}


def test_tiled_predictions_are_mapped_to_slide_pixels_once(monkeypatch):
    config = SimpleNamespace(n_channel_in=3, grid=(2, 2), unet_pool=(2, 2), unet_n_depth=1, n_rays=4)
    mock_model = stardist.StarDistModel(SimpleNamespace(config=config, predict_instances=predict_dark_discs), {})
    for module in (stardist, nuclei):
        monkeypatch.setattr(module, "load_stardist", lambda settings: mock_model)
    pixels, _, centers = draw_nuclei(384, 1)
    result = detect_cells(pixels.repeat(2, 0).repeat(2, 1), "mock", 0.25, tile_px=128)
    distances, nearest = KDTree(centers).query(result.cells.xy / 2)
    assert sorted(nearest) == list(range(len(centers)))
    assert distances.max() < 0.1
    assert result.summary.counts == {"Unclassified": len(centers)}
