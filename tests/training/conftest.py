import pytest
from PIL import Image

from phantoms import load_demo_pixels


@pytest.fixture(autouse=True)
def use_small_synthetic_inputs(monkeypatch):
    monkeypatch.setattr("histobridge.training.augmentation.glass._SIDE_PX", 128)
    monkeypatch.setattr("histobridge.training.tasks.context_head._CROPS_PER_BATCH", 4)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """One training field, and a test field whose file is missing, so that reading it fails."""
    monkeypatch.setattr("histobridge.training.initialization.initialize_from_resnet", lambda _: None)  # no download
    directory = tmp_path / "data" / "brca_m2c"
    directory.mkdir(parents=True)
    Image.fromarray(load_demo_pixels()[:256, :256]).save(directory / "a.png")
    (directory / "manifest.csv").write_text("file,patient,um_per_px,split\na.png,1,0.5,train\nabsent.png,2,0.5,test\n")
    (directory / "points.csv").write_text("file,x,y,label\na.png,50,60,lymphocyte\na.png,150,90,tumour_or_epithelial\n")
    return directory.parent
