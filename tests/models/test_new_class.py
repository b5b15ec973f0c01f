"""Adding classes to the registry. Other modules read it on import, so the scenario runs in a new process."""

import json
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

NEW_CLASSES = """
_register("Muscle", (120, 60, 0), Role.TISSUE)
_register("Macrophage", (0, 0, 0), Role.CELL)
"""


def score_demo(**models):
    from histobridge import TilSettings, score_slide
    from histobridge.slides import ArraySource, Slide
    from phantoms import load_demo_pixels

    settings = TilSettings(threads=1, check_stain=False, check_pixel_size=False, **models)
    return score_slide(Slide("demo", ArraySource(load_demo_pixels()), 0.5), settings)


def run_with_new_classes(registry_path, directory):
    """Return the shipped models' sTIL count, after checking that old and new models train and run."""
    source = registry_path.read_text("utf-8").replace("\nTISSUE_CLASSES =", f"{NEW_CLASSES}\nTISSUE_CLASSES =")
    registry = sys.modules["histobridge.objects.classes"] = ModuleType("histobridge.objects.classes")
    exec(source, vars(registry))

    import numpy as np
    import pytest
    import shapely
    import torch
    from PIL import Image

    from histobridge import CellSettings, FineTuneSettings, HistoBridgeError, LabelledImage, detect_cells, fine_tune
    from histobridge.models import load_model, save_model
    from histobridge.models.model import SHIPPED_DIRECTORY, read_network
    from histobridge.objects import Region
    from histobridge.slides import ArraySource, Slide
    from histobridge.training.finetuning.labels import AnnotatedRegion, Labels
    from histobridge.training.settings import TrainSettings
    from histobridge.training.train import train_model
    from phantoms import load_demo_pixels

    pixels, dataset = load_demo_pixels()[:256, :256], directory / "brca_m2c"
    dataset.mkdir()
    Image.fromarray(pixels).save(dataset / "a.png")
    (dataset / "manifest.csv").write_text("file,um_per_px\na.png,0.5\n")
    (dataset / "points.csv").write_text("file,x,y,label\na.png,50,60,lymphocyte\n")
    slide = Slide("field", ArraySource(pixels), 0.5)
    regions = [AnnotatedRegion(Region("Muscle", shapely.box(0, 0, 99, 99)))]
    labels = Labels(regions, {"Macrophage": np.array([[50.0, 60]])})
    image = LabelledImage("field", lambda: nullcontext(slide), labels)

    # The tissue model is from before the context head, so it lacks four flags too.
    old_models = {
        "tissue": Path(__file__).parents[1] / "training/release_0_1_0/tissue",
        "cells": SHIPPED_DIRECTORY / "cells",
    }
    for (task, old_directory), new_class in zip(old_models.items(), ("Muscle", "Macrophage"), strict=True):
        # oneDNN corrupts the heap in the backward pass of a strided 1 x 1 convolution as narrow as the tissue model's.
        torch.backends.mkldnn.enabled = task != "tissue"
        old_model, options = load_model(task, old_directory, "cpu:float32"), {"steps": 1, "start_from": old_directory}
        tuned = fine_tune(task, [image], directory / f"tuned-{task}", FineTuneSettings(threads=1, **options))
        assert tuned.card.classes == old_model.card.classes

        settings = TrainSettings(threads=1, batch_size=2, crop_px=96, **options)
        with pytest.raises(HistoBridgeError, match=f"no output for {new_class}"):
            train_model(task, directory, directory / task, settings, teacher_directories=[old_directory])
        card = train_model(task, directory, directory / task, settings)
        assert card.classes == (*old_model.card.classes, new_class)
        old_logits, new_logits = (
            model.channels.split(model.predict(pixels)[0])
            for model in (old_model, load_model(task, directory / task, "cpu:float32"))
        )
        for name in old_logits.keys() - {"Necrosis", "invasive", "artefact"}:  # The new context head corrects these.
            assert (new_logits[name] - old_logits[name]).abs().mean() < 0.2, name

        # A model that predicts only the new class shows that its channel reaches the results.
        network = read_network(directory / task)
        with torch.no_grad():
            network.head.bias.view(-1, network.upscale**2)[card.classes.index(new_class)] = 100
        save_model(directory / task, card, network)

    assert {region.class_name for region in score_demo(tissue_model=directory / "tissue").objects.regions} >= {"Muscle"}
    cells = detect_cells(slide, CellSettings(cell_model=directory / "cells"))
    assert len(cells.select_class("Macrophage")) == len(cells) > 0
    return score_demo().summary.stil_count


def test_old_models_run_and_train_after_classes_are_added(tmp_path):
    command = [sys.executable, __file__, find_spec("histobridge.objects.classes").origin, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == score_demo().summary.stil_count > 0


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    print(run_with_new_classes(*map(Path, sys.argv[1:])))
