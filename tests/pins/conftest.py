from pathlib import Path

import cv2
import numpy as np
import pytest

from pins_phantom import draw_core, run_pins_command, write_tiny_encoder


@pytest.fixture(scope="session")
def encoder_settings(tmp_path_factory):
    weights_file = write_tiny_encoder(tmp_path_factory.mktemp("encoder"))
    return {"encoder": "test_resnet", "encoder_weights": weights_file, "threads": 1, "device": "cpu"}


@pytest.fixture(scope="session")
def core_directory(tmp_path_factory):
    """Images and core_labels.csv in the authors' layout: 3 slides of 6 cores of 2 × 3 patches."""
    directory, rows = tmp_path_factory.mktemp("cores"), ["Core,labels,Slide"]
    for slide in (1, 2, 3):
        for column, (label, spindled_count) in enumerate(zip("EBESEB", (0, 3, 0, 6, 0, 4), strict=True)):
            name = f"{slide}-{'ABCDEF'[column]}"
            pixels = draw_core((np.arange(6) < spindled_count).reshape(2, 3), 10 * slide + column)
            cv2.imwrite(str(directory / f"{name}.jpg"), pixels[..., ::-1])
            rows.append(f"{name},{label},{slide}")
    (directory / "core_labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="session")
def training_options(core_directory, encoder_settings):
    return {"cores": core_directory, "labels": core_directory / "core_labels.csv", **encoder_settings}


@pytest.fixture(scope="session")
def model_directory(training_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    run_pins_command("train", "--frozen", out=directory, epochs=100, learning_rate=0.01, **training_options)
    return directory


@pytest.fixture(scope="session")
def release_directory():
    return Path(__file__).parent / "release_0_1_0"
