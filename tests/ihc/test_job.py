"""The `ihc` command, on one pair of slides and on a slide table."""

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from batch_helpers import run_batches_in_process
from histobridge import detect_cells
from histobridge.objects.matching import match_points
from histobridge.slides import ArraySource, Slide
from histobridge.training.finetuning.labels import read_labels
from phantoms import load_demo_pixels, load_summary, run_cli
from restained import draw_membranes, simulate_immunostain, warp_slide

PIXELS = load_demo_pixels()


def save_immunostain(path, he_pixels, dab_fraction, degrees, mirrored=False):
    """Save a synthetic immunostain of `he_pixels` at 0.4 µm/px."""
    slide, _ = warp_slide(simulate_immunostain(he_pixels, dab_fraction), 0.5, degrees, mirrored, new_um_per_px=0.4)
    Image.fromarray(slide.read_level_region(0, 0, 0, slide.width, slide.height)).save(path, compress_level=1)


def test_command_proposes_the_stained_cells_and_fine_tuning_accepts_them(tmp_path):
    # Every third nucleus regardless of class, so that the network's classes cannot substitute for the stain.
    positives_um = detect_cells(Slide("he.png", ArraySource(PIXELS), 0.5)).xy[::3] * 0.5
    positives_um = positives_um[((positives_um > 8) & (positives_um < 367)).all(1)]
    Image.fromarray(PIXELS).save(he := tmp_path / "he.png")
    save_immunostain(tmp_path / "cd3.png", PIXELS, draw_membranes(PIXELS.shape, 0.5, positives_um), 200, mirrored=True)
    command = ["ihc", he, tmp_path / "cd3.png", "--out", tmp_path / "out", "--pixel-size", 0.5]
    assert "--ihc-pixel-size" in run_cli(*command)[1]
    status, output = run_cli(*command, "--ihc-pixel-size", 0.4)
    assert status == 0, output
    assert match_points(read_labels(tmp_path / "out/he/objects.geojson").points["TIL"] * 0.5, positives_um).f1 > 0.9
    assert load_summary(tmp_path / "out/he")["alignment"]["mirrored"]
    assert (tmp_path / "out/he/alignment.jpg").is_file()

    status, output = run_cli(*command, "--ihc-pixel-size", 0.4, "--dab-threshold", 2)
    assert status == 1
    assert "is positive; check the stain, or lower --dab-threshold." in output
    assert load_summary(tmp_path / "out/he")["til_count"] > 0  # A refusal replaces no proposals.
    training_options = ["--labels", tmp_path / "out", "--out", tmp_path / "model", "--steps", 1]
    status, output = run_cli("train", "cells", he, *training_options)
    assert status == 0, output
    assert "TILs in complete areas" in output


def test_batch_pools_pairs_resumes_and_retries_a_refused_pair(tmp_path, monkeypatch):
    nest_mask = cv2.circle(np.zeros((450, 450)), (220, 220), 100, 1, -1)
    he_pixels = {"a": PIXELS[:450, :450], "b": PIXELS[300:, 300:]}
    for (name, pixels), dab_fraction in zip(he_pixels.items(), (nest_mask, 0 * nest_mask), strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        save_immunostain(tmp_path / f"{name}_ck.png", pixels, dab_fraction, 30)
    rows = [f"{name}.png,{name}_ck.png,P1,0.5,0.4" for name in he_pixels]
    (tmp_path / "pairs.csv").write_text("\n".join(["file,ihc,patient,pixel_size_um,ihc_pixel_size_um", *rows]))
    out = tmp_path / "out"

    def run_batch(expected_status):
        status, output = run_cli("ihc", tmp_path / "pairs.csv", "--marker", "cytokeratin", "--out", out)
        assert status == expected_status, output
        return pd.read_csv(out / "cohort.csv")

    cohort = run_batch(expected_status=1)
    assert cohort["status"].tolist() == ["done", "failed"]
    assert "Nothing on b_ck.png is positive" in cohort["reason"][1]
    assert "lower the DAB threshold" in (out / "b/report.html").read_text(encoding="utf-8")
    run_batches_in_process(monkeypatch)
    assert run_batch(expected_status=1)["status"].tolist() == ["done", "failed"]

    write_time_ns = (out / "a/objects.geojson").stat().st_mtime_ns
    save_immunostain(tmp_path / "b_ck.png", he_pixels["b"], nest_mask, 30)
    cohort = run_batch(expected_status=0)
    assert (out / "a/objects.geojson").stat().st_mtime_ns == write_time_ns
    assert cohort["ihc_image"].tolist() == ["a_ck.png", "b_ck.png"]
    assert cohort["tumor_area_mm2"].tolist() == pytest.approx([np.pi * 0.046**2] * 2, rel=0.2)
    assert cohort["til_count"].isna().all()
    (patient,) = pd.read_csv(out / "patients.csv").to_dict("records")
    assert patient["tumor_area_mm2"] == pytest.approx(cohort["tumor_area_mm2"].sum())
    assert patient["alignment_error_um"] == cohort["alignment_error_um"].max()

    save_immunostain(tmp_path / "a_ck.png", he_pixels["a"], 1 - nest_mask, 30)
    assert run_batch(expected_status=0)["tumor_area_mm2"][0] > 3 * cohort["tumor_area_mm2"][0]
