"""Stain normalization against TIAToolbox's."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
import typer

from benchmarks.peers import measure_cpu_s, read_rgb
from histobridge.core.arrays import Array, Rgb
from histobridge.stains import vahadane
from histobridge.stains.vahadane import StainProfile, normalize_stains

app = typer.Typer(help=__doc__, callback=lambda: None)


def compute_delta_e(*images: Rgb) -> float:
    """Return the mean CIE76 color difference of two images."""
    first, second = (cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2LAB) for pixels in images)
    return float(np.linalg.norm(first - second, axis=2).mean())


def compute_max_angle_degrees(first_stains: Array, second_stains: Array) -> float:
    return float(np.degrees(np.arccos((first_stains * second_stains).sum(1).clip(max=1))).max())


def compare_field(pixels: Rgb, reference: Rgb, peer: dict[str, Array]) -> tuple[Rgb, dict[str, float]]:
    """Return a row of the figure, and the metrics. `peer` is the output of `normalize_with_tiatoolbox`."""
    source, target = StainProfile.estimate(pixels), StainProfile.estimate(reference)
    result, spams_stains = normalize_stains(pixels, source, target), peer["spams_stains"][0]
    cpu_s = measure_cpu_s(lambda: normalize_stains(pixels, StainProfile.estimate(pixels), target), 1)
    with (
        patch.object(vahadane, "_factorize", side_effect=list(peer["spams_stains"])),
        patch.object(
            vahadane, "_solve_concentrations", lambda density, stains: cv2.transform(density, np.linalg.pinv(stains).T)
        ),
    ):
        least_squares_result = normalize_stains(pixels, StainProfile.estimate(pixels), StainProfile.estimate(reference))
    return np.hstack([image[:256, :256] for image in (pixels, result, peer["spams_result"], peer["results"][0])]), {
        "speedup": float(peer["cpu_s"]) / cpu_s,
        "ΔE from TIAToolbox": compute_delta_e(result, peer["results"][0]),
        "ΔE between TIAToolbox's runs": compute_delta_e(*peer["results"]),
        "minimum absorbance of TIAToolbox's stains": peer["stains"].min(),
        "degrees from SPAMS, TIAToolbox": compute_max_angle_degrees(peer["stains"], spams_stains),
        "degrees from SPAMS, HistoBridge": compute_max_angle_degrees(source.matrix, spams_stains),
        "ΔE from TIAToolbox with SPAMS's stains": compute_delta_e(result, peer["spams_result"]),
        "ΔE, both with SPAMS's stains and least squares": compute_delta_e(least_squares_result, peer["spams_result"]),
    }


@app.command("vahadane")
def compare_vahadane(
    python: Path,
    reference_file: Path,
    field_files: list[Path],
    figure: Annotated[Path | None, typer.Option(help="Input, HistoBridge, TIAToolbox with SPAMS, TIAToolbox.")] = None,
) -> None:
    """PYTHON needs tiatoolbox and spams-bin. SPAMS is an independent solver of Vahadane's factorization."""
    cv2.setNumThreads(1)
    metrics, figure_rows = {}, {}
    with TemporaryDirectory() as scratch:
        arguments = map(str, (scratch, reference_file, *field_files))
        subprocess.check_output([python, "-m", "benchmarks.peers", "normalize_with_tiatoolbox", *arguments])
        for index, path in enumerate(field_files):
            peer = dict(np.load(Path(scratch, f"{index}.npz")))
            figure_rows[path], metrics[path.stem] = compare_field(read_rgb(path), read_rgb(reference_file), peer)
    print(pd.DataFrame(metrics).round(1).to_string())
    if figure:
        cv2.imwrite(figure, np.vstack(list(figure_rows.values()))[..., ::-1])


if __name__ == "__main__":
    app()
