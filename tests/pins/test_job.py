import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image

from histobridge.core.errors import HistoBridgeError
from pins_phantom import draw_core, run_pins_command


def test_predictions_pool_by_area_within_tumor(model_directory, tmp_path):
    layouts = {"small": [[1, 1]], "mixed": [[1, 0, 0]] * 2, "marked": [[1, 0, 0]] * 2, "&large": [[1, 0, 0, 0]] * 4}
    for seed, (name, layout) in enumerate(layouts.items()):
        Image.fromarray(draw_core(layout, 100 + seed)).save(tmp_path / f"{name}.jpg", quality=95)
    Image.new("RGB", (500, 500), "white").save(tmp_path / "glass.jpg")
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    tumor = {"geometry": shapely.box(0, 0, 448, 448).__geo_interface__, "properties": {"classification": "Tumor"}}
    (tmp_path / "marked.geojson").write_text(json.dumps([tumor]))
    (tmp_path / "cases.csv").write_text("core,patient\nsmall,=P1\nmixed,=p1\nmarked,2\n&large,2\nglass,3\n")
    directory = tmp_path / "out"
    options = {"labels": tmp_path / "cases.csv", "annotations": tmp_path, "pixel_size": 0.4415, "threads": 1}
    output = run_pins_command("predict", tmp_path, model=model_directory, out=directory, exit_code=1, **options)
    assert "broken.jpg cannot be read" in output

    content = json.loads((directory / "predictions.json").read_text())
    assert "1 of the 6 images failed and are missing here." in content["notes"]
    cores = {row["core"]: (row["call"], row["sarcomatoid_fraction"], row["fraction_of"]) for row in content["cores"]}
    assert cores == {
        "small": ("positive", 1, "all tissue"),
        "mixed": (cores["mixed"][0], 2 / 6, "all tissue"),
        "marked": (cores["marked"][0], 2 / 4, "Tumor annotations"),
        "&large": (None, 4 / 16, "all tissue"),
        "glass": (None, None, "all tissue"),
    }
    patients = {row["patient"]: (row["sarcomatoid_fraction"], row["fraction_of"]) for row in content["patients"]}
    assert patients == {"=P1": (4 / 8, "all tissue"), "2": (2 / 4, "Tumor annotations"), "3": (None, "all tissue")}
    assert "'=P1" in (directory / "patients.csv").read_text()
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert "&large" not in report
    assert "&amp;large" in report
    assert report.count('alt="patch scores"') == 4
    tiles = json.loads((directory / "mixed" / "objects.geojson").read_text())["features"]
    assert sorted(np.argsort([tile["properties"]["measurements"]["PINS score"] for tile in tiles])[-2:]) == [0, 3]
    warning = json.loads((directory / "&large" / "summary.json").read_text())["warnings"][0]
    assert (warning["code"], warning["values"]) == ("oversized_bag", {"patch_count": 16, "largest_patch_count": 6})


def test_training_core_is_recognized_under_another_name(model_directory, core_directory, tmp_path):
    image = shutil.copy(core_directory / "1-B.jpg", tmp_path / "new.jpg")
    output = run_pins_command("predict", image, model=model_directory, out=tmp_path / "out", pixel_size=0.4415)
    assert "Used to train" in output


def test_user_table_in_the_output_directory_is_not_replaced(release_directory, core_directory, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text("core,patient\n1-A,7\n")
    with pytest.raises(HistoBridgeError, match=r"patients.csv is not from an earlier run"):
        run_pins_command(
            "predict", core_directory / "1-A.jpg", model=release_directory / "model", labels=table, out=tmp_path
        )
    assert table.read_text() == "core,patient\n1-A,7\n"
