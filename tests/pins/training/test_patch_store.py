"""Resident patches, memory-mapped patches and CUDA graphs train alike."""

import shutil
import weakref
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from histobridge.core.progress import Progress
from histobridge.models import choose_device
from histobridge.pins.data.bags import Bag
from histobridge.pins.models.encoder import Encoder
from histobridge.pins.settings import FitSettings
from histobridge.pins.training import patch_store
from histobridge.pins.training.dataset import RESUME_DIRECTORY
from histobridge.pins.training.trainer import Trainer
from pins_phantom import draw_core, run_pins_command
from requirements import require


def train_and_predict_logits(directory, device_name, encoder_name="resnet18", epochs=4, **trainer_options):
    rng, bags = np.random.default_rng(0), []
    for index in range(4):
        draw_core([[index % 2]] * 8, index).tofile(directory / f"{index}.rgb")
        morphology = rng.normal(size=(8, 321)).astype(np.float32)
        bags.append(Bag(None, np.zeros((8, 4)), morphology[:, :0], morphology, directory / f"{index}.rgb"))
    torch.manual_seed(0)
    settings = FitSettings(method="pins-m", epochs=epochs, batch_size=8, sample_share=1, learning_rate=3e-4)
    store, indices = patch_store.PatchStore(bags, choose_device(device_name)), np.arange(4)
    trainer = Trainer(store, indices % 2 == 1, indices, Encoder(encoder_name), settings, **trainer_options)
    with closing(trainer):
        for epoch in range(epochs):
            trainer.run_epoch(epoch, Progress())
        return np.concatenate(trainer.predict_bags(indices, Progress()))[:, 0]


def test_resident_patches_train_as_memory_mapped_ones_do(tmp_path, monkeypatch):
    mapped_logits = train_and_predict_logits(tmp_path, "cpu", "test_resnet", epochs=2)
    monkeypatch.setattr(patch_store, "_fits_in_gpu_memory", lambda *_: True)
    np.testing.assert_array_equal(train_and_predict_logits(tmp_path, "cpu", "test_resnet", epochs=2), mapped_logits)
    assert np.ptp(mapped_logits) > 0


def test_cuda_graph_and_memory_mapped_training_match_eager_training(tmp_path, monkeypatch):
    require("gpu", torch.cuda.is_available(), "needs a CUDA GPU")
    eager_logits = train_and_predict_logits(tmp_path, "cuda", allows_cuda_graph=False)
    graph_logits = train_and_predict_logits(tmp_path, "cuda")
    monkeypatch.setattr(patch_store, "_fits_in_gpu_memory", lambda *_: False)
    mapped_logits = train_and_predict_logits(tmp_path, "cuda")
    assert eager_logits.std() > 0.002
    assert np.linalg.norm(graph_logits - eager_logits) < 0.25 * np.linalg.norm(eager_logits)
    assert np.linalg.norm(mapped_logits - eager_logits) < 0.25 * np.linalg.norm(eager_logits)


def test_training_unmaps_pixel_files_before_deleting_them(training_options, tmp_path, monkeypatch):
    """Windows cannot delete a mapped file."""
    create_map, remove_tree, maps, open_map_counts = np.memmap, shutil.rmtree, [], []

    def track_map(*arguments):
        array = create_map(*arguments)
        maps.append(weakref.ref(array.base))
        return array

    def count_open_maps(path, **options):
        if Path(path).name == RESUME_DIRECTORY:
            open_map_counts.append(sum(reference() is not None for reference in maps))
        remove_tree(path, **options)

    monkeypatch.setattr(patch_store, "np", SimpleNamespace(**vars(np) | {"memmap": track_map}))
    monkeypatch.setattr(shutil, "rmtree", count_open_maps)
    run_pins_command("train", epochs=1, out=tmp_path, **training_options)
    assert maps
    assert open_map_counts == [0]
