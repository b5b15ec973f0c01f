"""Cells in real QuPath: by script, by menu and through paquo, and compared with Python's own measurements."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from histobridge.cells.analysis import analyze_cells, cell_table
from histobridge.cells.measurements.columns import get_measurement_names
from histobridge.cells.output import write_cells
from histobridge.cells.reader import read_cells
from histobridge.cli.til import DEMO_IMAGE
from histobridge.slides import open_slide

MEASUREMENT_NAMES = get_measurement_names()


def test_cells_are_detected_measured_kept_and_reused(qupath_env, slide, tmp_path):
    qupath_env.run_scenario("cells", tmp_path, SLIDE=slide)


def test_menu_detects_and_measures(qupath_env, slide, tmp_path):
    qupath_env.run_scenario("cells_window", tmp_path, SLIDE=slide)


# Texture is taken from whole pixels, from a level of the pyramid, between pixels, and from enlarged ones.
@pytest.mark.parametrize(("pixel_um", "downsamples"), [(0.499, (1,)), (0.25, (1, 2)), (0.2273, (1, 4)), (0.55, (1,))])
def test_python_and_qupath_measure_the_same_values(qupath_env, tmp_path, pixel_um, downsamples):
    slide_file, image = tmp_path / "field.tif", Image.open(DEMO_IMAGE).convert("RGB")
    image = image.resize([round(side * 0.25 / pixel_um / 4) * 4 for side in image.size])
    with tifffile.TiffWriter(slide_file) as file:
        for downsample in downsamples:
            file.write(
                np.asarray(image.reduce(downsample)), tile=(256, 256), subfiletype=int(downsample > 1), metadata=None
            )
    with open_slide(slide_file, pixel_um) as slide:
        write_cells(analyze_cells(slide, measure=False), tmp_path / "nuclei")
        nuclei = tmp_path / "nuclei" / "objects.geojson"
        qupath_env.run_scenario("cells_export", tmp_path, SLIDE=slide_file, NUCLEI=nuclei, PIXEL_UM=pixel_um)
        from_cells, from_nuclei = (
            cell_table(slide, given=read_cells(path)).set_index("Object ID")[MEASUREMENT_NAMES]
            for path in (tmp_path / "cells.geojson", nuclei)
        )
    features = json.loads((tmp_path / "cells.geojson").read_bytes())["features"]
    expected = pd.DataFrame({item["id"]: item["properties"]["measurements"] for item in features}, dtype=float).T[
        MEASUREMENT_NAMES
    ]
    assert len(expected) == len(from_nuclei) > 500

    # The field is nearly one cluster, so each cluster mean is compared by the standard deviation of its measurement.
    standard_deviation = expected.std()[[name.removeprefix("Cluster mean: ") for name in MEASUREMENT_NAMES]].to_numpy()
    is_close = (from_cells - expected).abs().le(0.1 * standard_deviation) | (from_cells.isna() & expected.isna())
    print("Least agreement:", is_close.mean().nsmallest(3).to_dict())
    assert is_close.mean().min() >= 0.95
    area_errors = (from_nuclei["Cell: Area µm^2"] / expected["Cell: Area µm^2"] - 1).abs()
    print("Areas within 5%:", (area_errors < 0.05).mean())
    assert (area_errors < 0.05).mean() >= 0.95


def test_project_cells_matches_the_script_and_isolates_a_corrupt_image(qupath_env, slide, tmp_path):
    qupath_env.run_scenario("project", tmp_path, SLIDE=slide)
    project = tmp_path / "project.qpproj"
    project_bytes, image_data_bytes = project.read_bytes(), (tmp_path / "data" / "1" / "data.qpdata").read_bytes()
    (tmp_path / "data" / "1" / "data.qpdata").write_bytes(image_data_bytes[:300])

    output = qupath_env.run_cli("project", "cells", tmp_path, "--smoothing-um", "30", expected_status=1)
    assert "Error: image 0: QuPath cannot read" in output
    assert "image 1: " in output
    assert (tmp_path / "data" / "1" / "data.qpdata").read_bytes() == image_data_bytes[:300]
    assert project.read_bytes() == project_bytes

    script = (
        "def job = histobridge.qupath.HistoBridge.cells().set('smoothing_um', 30);"
        "def stored = job.table(getCurrentImageData(), getTMACoreList()[0]);"
        "def values = stored.values().toList();"
        "println([stored.reused(), stored.cells().size() > 300, getAnnotationObjects().size(),"
        " job.tmaCores().detect(getCurrentImageData())[0].values().toList() == values])"
    )
    assert "[true, true, 1, true]" in qupath_env.run_script("--project", project, "--image", "image 1", "--cmd", script)

    (tmp_path / "data" / "1" / "data.qpdata").write_bytes(image_data_bytes)
    output = qupath_env.run_cli("project", "cells", project, "--existing", expected_status=1)
    assert "Error: image 0 has no outlined cells" in output
    assert qupath_env.run_cli("project", "cells", project, "--within", "unclassified").count(" cells\n") == 2
