"""Overhead, Dask speed and crash safety of batches."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import psutil
import typer
from PIL import Image

from benchmarks.inputs import write_demo_crops, write_mosaic_cohort
from benchmarks.timing import HISTOBRIDGE, sample_process_tree, time_histobridge
from histobridge.io.atomic import recover_interrupted_commit
from histobridge.io.checksums import compute_file_sha256
from histobridge.qupath.project.jvm import load_class, open_project

SINGLE_CPU_OPTIONS = ["--threads", "1", "--device", "cpu"]
KILL_SLIDE_COUNT = 6
API_LOOP = """
import sys, pathlib, histobridge as hb
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    with hb.open_slide(path, 0.5) as slide:
        result = hb.score_slide(slide, hb.TilSettings(threads=1, device="cpu"))
        hb.write_result(result, pathlib.Path(sys.argv[2], path.stem), slide)
"""
ProjectOption = Annotated[bool, typer.Option("--project", help="Run `project til` in place of `til`.")]

app = typer.Typer(help=__doc__)


@app.command("overhead")
def measure_overhead(slides: list[int] | None = None, project: ProjectOption = False) -> None:
    """Print the CPU time and memory of batches of 20 and 200 small crops, and of a loop over the Python API."""
    print("slides  run           CPU s  s/slide  main MB  all MB")
    for count in slides or (20, 200):
        with TemporaryDirectory() as scratch:
            write_demo_crops(Path(scratch, "slides"), count, 384)
            arguments = [f"{scratch}/slides", "--pixel-size", "0.5", "--out", f"{scratch}/out"]
            if project:
                commands = {"create": [*HISTOBRIDGE, "project", "create", *arguments]}
                score_command = [*HISTOBRIDGE, "project", "til", f"{scratch}/out", *SINGLE_CPU_OPTIONS]
            else:
                commands = {"plain loop": [sys.executable, "-c", API_LOOP, f"{scratch}/slides", f"{scratch}/loop"]}
                score_command = [*HISTOBRIDGE, "til", *arguments, *SINGLE_CPU_OPTIONS]
            for name, command in (commands | {"til": score_command, "resume": score_command}).items():
                cpu_s, main_mb, total_mb = sample_process_tree(*command)
                print(f"{count:6}  {name:12}{cpu_s:7.1f}{cpu_s / count:9.3f}{main_mb:9.0f}{total_mb:8.0f}", flush=True)


@app.command("dask")
def measure_dask(data_directory: Path, slides: int = 4, area_mm2: float = 15, threads: int = 2) -> None:
    """Print the wall time of `til` with local workers, and on a Dask cluster with the same number of threads."""
    from distributed import LocalCluster

    with TemporaryDirectory() as scratch:
        arguments = [*write_mosaic_cohort(data_directory, Path(scratch), slides, area_mm2), "--device", "cpu"]

        def time_batch(name: str, *options: object) -> None:
            usage = time_histobridge("til", *arguments, "--out", Path(scratch, name), *options)
            print(f"{name}: {usage.wall_s:.1f} s", flush=True)

        time_batch("plain", "--threads", threads)
        with LocalCluster(n_workers=1, threads_per_worker=threads, host="127.0.0.1", dashboard_address=None) as cluster:
            for name in ("Dask", "Dask, warm"):
                time_batch(name, "--scheduler", cluster.scheduler_address)


def kill_batch(command: list[str], find_staged: Callable[[], Any], rng: random.Random, during_write: bool) -> bool:
    """Kill the process tree of `command` after its first slide. Return whether that interrupted a write."""

    def is_writing() -> bool:
        with suppress(OSError):
            return any(path.stat().st_mtime > start_time for path in find_staged())
        return False

    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as batch:
        for prefix in ("Device", "["):
            next(line for line in batch.stdout if line.startswith(prefix))
        start_time, processes = time.time(), [*batch.children(recursive=True), batch]
        while during_write and not is_writing() and batch.poll() is None:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.003 if during_write else 1.5))
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert batch.returncode == -9, f"The batch exited with status {batch.returncode} before SIGKILL."
    return is_writing()


def verify_result_directories(output_directory: Path) -> list[float]:
    """Assert that each result is complete and consistent, and return its `margin_um`."""
    margins_um = []
    for directory in sorted(output_directory.glob("[0-9]*")):
        recover_interrupted_commit(directory, "summary.json")
        summary = json.loads((directory / "summary.json").read_bytes())
        margins_um.append(summary["provenance"]["score_settings"]["margin_um"])
        assert summary["objects_sha256"] == compute_file_sha256(directory / "objects.geojson")
        report = (directory / "report.html").read_text("utf-8")
        assert f"({margins_um[-1]:.0f} µm)" in report
        assert report.rstrip().endswith("</html>")
        Image.open(directory / "heatmap.png").load()
    assert len((output_directory / "cohort.csv").read_bytes().splitlines()) == KILL_SLIDE_COUNT + 1
    return margins_um


def read_project_images(project_directory: Path) -> list[tuple[Any, Any]]:
    """Return QuPath's entry and image data of each image."""
    with open_project(project_directory) as project:
        entries = list(project.java_object.getImageList())
    return [(entry, entry.readImageData()) for entry in entries]


def add_user_annotations(project_directory: Path) -> None:
    for entry, image_data in read_project_images(project_directory):
        point = load_class("qupath.lib.roi.ROIs").createPointsROI(9.0, 9.0, None)
        annotation = load_class("qupath.lib.objects.PathObjects").createAnnotationObject(point)
        annotation.setName("user")
        image_data.getHierarchy().addObject(annotation)
        entry.saveImageData(image_data)


def verify_project(project_directory: Path) -> list[float]:
    """Assert that each image has the user's annotation and one current score, and return its `margin_um`."""
    margins_um = []
    for _, image_data in read_project_images(project_directory):
        assert [str(item.getName()) for item in image_data.getHierarchy().getAnnotationObjects()].count("user") == 1
        (score,) = load_class("histobridge.qupath.HistoBridge").scores(image_data)
        assert not score.stale()
        record = json.loads(str(score.parent().getMetadata()["_HistoBridge sTIL score"]))
        margins_um.append(record["state"]["settings"]["margin_um"])
    return margins_um


@app.command("kills")
def verify_crash_safety(kills: int = 20, project: ProjectOption = False) -> None:
    """Kill batches at random times, every other one during a write, and verify all results after each kill.

    Each batch has a new `--margin-um`, so it replaces results. A final batch must finish.
    """
    with TemporaryDirectory() as scratch:
        write_demo_crops(Path(scratch, "slides"), KILL_SLIDE_COUNT, 640)
        directory, rng = Path(scratch, "out"), random.Random(0)
        inputs = [f"{scratch}/slides", "--pixel-size", "0.5", "--out", str(directory)]
        arguments = ["project", "til", str(directory)] if project else ["til", *inputs]
        arguments += [*SINGLE_CPU_OPTIONS, "--margin-um"]
        verify_results = verify_project if project else verify_result_directories
        find_staged = partial(directory.glob, "data/*/.histobridge-draft" if project else "**/.histobridge-*/stage")
        if project:
            time_histobridge("project", "create", *inputs)
            add_user_annotations(directory)
        time_histobridge(*arguments, 100)
        margins_um, interrupted_count = verify_results(directory), 0
        for margin_um in range(101, 101 + kills):
            command = [*HISTOBRIDGE, *arguments, str(margin_um)]
            interrupted_count += kill_batch(command, find_staged, rng, during_write=margin_um % 2 == 0)
            previous_margins_um, margins_um = margins_um, verify_results(directory)
            assert all(new in (old, margin_um) for old, new in zip(previous_margins_um, margins_um, strict=True))
            print(f"Kill {margin_um - 100}: {margins_um.count(margin_um)} replaced, the others unchanged", flush=True)
        time_histobridge(*arguments, margin_um)
        assert verify_results(directory) == [margin_um] * KILL_SLIDE_COUNT
        assert not list(find_staged())
        print(f"No result was corrupted or lost in {kills} kills, of which {interrupted_count} interrupted a write.")


if __name__ == "__main__":
    app()
