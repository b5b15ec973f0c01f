import json

import numpy as np
import pytest
import shapely
from PIL import Image

from histobridge.core.progress import Progress
from histobridge.objects import Region
from histobridge.pins.data.image_files import read_file_cores
from histobridge.pins.data.patches import PatchSettings, find_patches
from histobridge.pins.settings import InputSettings
from histobridge.stains.vahadane import StainProfile
from pins_phantom import draw_core


def find_boxes_by_core(path, pixel_um=0.5, **settings):
    patch_settings, boxes = PatchSettings(pixel_size_um=0.5, min_tissue=0.5, stain_reference=StainProfile()), {}
    for core in read_file_cores(path, pixel_um, InputSettings(**settings), [], Progress()):
        with core.image.open() as slide:
            boxes[core] = find_patches(core, slide, patch_settings, Progress()).boxes.tolist()
    return boxes


@pytest.mark.parametrize("glass_color", [(255, 255, 255), (215, 215, 215), (232, 218, 228), (0, 0, 0)])
@pytest.mark.parametrize("scale", [1, 2])
def test_patches_need_half_their_area_in_tissue(tmp_path, glass_color, scale):
    pixels = draw_core([[0] * 4])
    pixels[:, 224 + 140 : 448] = pixels[:, 448 + 80 :] = glass_color
    Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1)).save(tmp_path / "core.png", compress_level=1)
    (boxes,) = find_boxes_by_core(tmp_path / "core.png", 0.5 / scale).values()
    assert boxes == (np.array([[0, 0, 224, 224], [224, 0, 448, 224]]) * scale).tolist()


def test_annotations_define_cores_tumor_and_excluded_regions(core_directory, tmp_path):
    def create_feature(box, **properties):
        return {"type": "Feature", "geometry": shapely.box(*box).__geo_interface__, "properties": properties}

    model_box = (448, 0, 672, 448)
    fingerprint = Region("Tumor", shapely.box(*model_box)).compute_fingerprint()
    features = [
        create_feature((0, 0, 448, 448), name="left", classification={"name": "Biphasic"}, metadata={"Case ID": "7"}),
        create_feature((448, 0, 672, 448), name="right", objectType="tmaCore"),
        create_feature((0, 0, 224, 224), name="missing", objectType="tmaCore", isMissing=True),
        create_feature((0, 224, 448, 448), classification={"name": "Ignore*"}),
        create_feature((0, 0, 224, 224), classification={"name": "Tumor"}),
        create_feature(model_box, classification={"name": "Tumor"}, metadata={"HistoBridge": fingerprint}),
    ]
    (tmp_path / "1-B.geojson").write_text(json.dumps(features))
    boxes = find_boxes_by_core(core_directory / "1-B.jpg", bags="annotations", annotations=tmp_path)
    left, right = boxes
    assert (left.label, left.patient, left.tumor.area, right.tumor) == ("Biphasic", "7", 224**2, None)
    assert list(boxes.values()) == [[[0, 0, 224, 224], [224, 0, 448, 224]], [[448, 0, 672, 224], [448, 224, 672, 448]]]
