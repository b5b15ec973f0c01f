"""BCSS and TIGER, on small mocks of their publishers' layouts."""

import json

import numpy as np
import pytest
from PIL import Image

from histobridge import HistoBridgeError
from histobridge.models import read_card
from histobridge.training.tasks import cell_targets, tissue_targets
from histobridge.training.train import select_training_fields
from phantoms import load_demo_pixels, run_cli

CELL_ROI = "100B_[35129, 6567, 35449, 6887].png"


def save_pair(images, masks, name, codes):
    """The mask has a vertical stripe of 80 px for each code."""
    for directory in (images, masks):
        directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(load_demo_pixels()[200:520, 200:520]).save(images / name, compress_level=1)
    Image.fromarray(np.repeat([codes] * 320, 80, axis=1).astype(np.uint8)).save(masks / name)


@pytest.fixture
def data_directory(tmp_path):
    bcss, rois = tmp_path / "data/bcss", tmp_path / "data/tiger-training/wsirois/roi-level-annotations"
    for patient in ("A1-A0SK", "A2-A0CM", "OL-A5RW"):
        save_pair(bcss / "images", bcss / "masks", f"TCGA-{patient}-DX1_xmin5_ymin9_MPP-0.2500.png", [1, 20, 4, 0])
    for part, name in (("bcss", "TCGA-A2-A0CM-01Z-00-DX1.AC4901DE_[1, 2, 321, 322].png"), ("cells", CELL_ROI)):
        save_pair(rois / f"tissue-{part}/images", rois / f"tissue-{part}/masks", name, [1, 3, 5, 0])
    coco = {
        "images": [{"id": 4, "file_name": f"./images/{CELL_ROI}", "width": 320, "height": 320}],
        "annotations": [{"id": 1, "image_id": 4, "category_id": 1, "bbox": [92, 42, 16, 16]}],
        "categories": [{"id": 1, "name": "lymphocytes and plasma cells"}],
    }
    (rois / "tissue-cells/tiger-coco.json").write_text(json.dumps(coco))
    return bcss.parent


def test_test_hospitals_are_excluded_and_no_region_is_read_twice(data_directory):
    assert [
        (field.dataset.name, field.patient, field.um_per_px)
        for field in select_training_fields("tissue", data_directory)
    ] == [
        ("tiger_regions", "TCGA-A2-A0CM", 0.5),
        ("tiger_cells", "100B", 0.5),
        ("bcss_full", "TCGA-A1-A0SK", 0.3),
    ]
    (data_directory / "bcss/images").rename(data_directory / "bcss/rgbs_colorNormalized")
    assert len(select_training_fields("tissue", data_directory / "bcss")) == 2


@pytest.mark.parametrize(("name_um", "expected_um"), [("0.2500", 0.3), ("0.2300", 0.2), ("0.5000", 0.5)])
def test_bcss_pixel_size_is_rounded_as_in_the_download_script(tmp_path, name_um, expected_um):
    """TCGA-A1-A0SK's region is 4,040 px wide at 0.252 µm/px in roiBounds.csv, and 5,092 px as MPP-0.2300."""
    save_pair(tmp_path / "images", tmp_path / "masks", f"TCGA-A1-A0SK-DX1_xmin5_ymin9_MPP-{name_um}.png", [1] * 4)
    assert [field.um_per_px for field in select_training_fields("tissue", tmp_path)] == [expected_um]


def test_test_patient_of_another_dataset_is_excluded(data_directory):
    (data_directory / "bach").mkdir()
    (data_directory / "bach/manifest.csv").write_text("file,patient,um_per_px,split\na.png,TCGA-A1-A0SK,1,test\n")
    assert "TCGA-A1-A0SK" not in {field.patient for field in select_training_fields("tissue", data_directory)}


def test_codes_give_invasive_in_situ_and_necrosis_pixel_by_pixel(data_directory):
    for field in select_training_fields("tissue", data_directory):
        targets = tissue_targets.create_example(field, False).targets // 255
        targets = targets[..., [0, 1, 2, 3, tissue_targets.FLAG_VALUES.start, tissue_targets.FLAG_WEIGHTS.start]]
        invasive, in_situ, necrosis, outside = (np.median(part, (0, 1)).tolist() for part in np.split(targets, 4, 1))
        assert (invasive, in_situ, necrosis) == ([0, 1, 0, 0, 1, 1], [0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 0, 0])
        assert outside[1:] == [1, 1, 1, 0, 0]


def test_box_center_is_a_til_and_the_rest_of_the_region_is_not(data_directory):
    (field,) = select_training_fields("cells", data_directory)
    targets = cell_targets.create_example(field, True).targets
    assert np.argwhere(targets[..., 0] == targets[..., 0].max()).mean(0).tolist() == [49.5, 99.5]
    assert targets[50, 100, 2:5].tolist() == [255, 0, 0]
    assert targets[200, 100, 1:5].tolist() == [0, 0, 255, 255]  # no TIL, but perhaps another nucleus
    assert targets[200, 100, 5] > 0 == targets[200, 300, 5]


@pytest.mark.parametrize(
    ("task", "network_options"),
    [
        ("tissue", ["--encoder", "resnet10t", "--decoder", "deeplabv3"]),
        ("cells", ["--encoder", "resnet10t", "--decoder", "unet"]),
    ],
)
def test_train_command_trains_the_papers_decoders_on_a_timm_encoder(data_directory, tmp_path, task, network_options):
    options = ["--data", data_directory, "--out", tmp_path / "model", "--no-imagenet", "--steps", 1, "--batch-size", 2]
    status, output = run_cli("train", task, *options, *network_options, "--crop-px", 96, "--threads", 1)
    assert status == 0, output
    card = read_card(tmp_path / "model")
    assert (card.architecture.encoder, card.architecture.decoder) == (network_options[1], network_options[3])
    assert "tiger_cells" in [source.name for source in card.sources]
    assert card.terms == "Non-commercial research only."
    assert not any("bone" in weakness for weakness in card.weaknesses)


@pytest.mark.parametrize(
    ("missing_pattern", "expected_cause"),
    [("bcss/images/*A0SK*", "finish the download"), ("**/tiger-coco.json", "list of boxes")],
)
def test_incomplete_download_is_rejected(data_directory, missing_pattern, expected_cause):
    next(data_directory.glob(missing_pattern)).unlink()
    with pytest.raises(HistoBridgeError, match=expected_cause):
        select_training_fields("tissue", data_directory)
