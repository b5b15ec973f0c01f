"""Speed of cell measurement."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from benchmarks.inputs import write_nuclei_mosaic
from benchmarks.timing import Usage, format_system_load, time_histobridge
from histobridge.qupath.install.discovery import find_qupath

QUPATH_SCRIPT = """
def measureCpuSeconds = { directory ->
    def imageData = new ImageData(buildServer(new File(directory, 'mosaic.tif').toURI()))
    imageData.hierarchy.addObjects(qupath.lib.io.PathIO.readObjects(new File(directory, 'nuclei.geojson')))
    def start = ProcessHandle.current().info().totalCpuDuration().get()
    histobridge.qupath.HistoBridge.cells().measure(imageData)
    (ProcessHandle.current().info().totalCpuDuration().get() - start).toMillis() / 1000
}
measureCpuSeconds(System.getenv('WARM_UP'))
println "CPU seconds: ${measureCpuSeconds(System.getenv('MOSAIC'))}"
"""

app = typer.Typer(help=__doc__, callback=lambda: None)


def time_measurement(directory: Path, detect: bool) -> Usage:
    options = ["--measure", "--threads", 1, *([] if detect else ["--from", directory / "nuclei.geojson"])]
    return time_histobridge("cells", directory / "mosaic.tif", *options, "--out", directory)


def measure_qupath_cpu_s(warm_up_directory: Path, directory: Path) -> float:
    variables = {"WARM_UP": str(warm_up_directory), "MOSAIC": str(directory), "HISTOBRIDGE_PYTHON": sys.executable}
    command = [str(find_qupath().launcher), "--quiet", "script", "--cmd", QUPATH_SCRIPT]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    return float(output.split("CPU seconds:")[-1].split()[0])


@app.command("speed")
def measure_speed(data_directory: Path, cell_counts: list[int], qupath: bool = True, detect: bool = False) -> None:
    """Time the whole of `histobridge cells --measure`, on given nuclei unless `--detect` is set. Needs Linux.

    QuPath, which needs the extension, is timed on expansion and measurement alone, warm, at the first of CELL_COUNTS.
    """
    with TemporaryDirectory() as scratch:
        warm_up_directory, qupath_ms = Path(scratch, "warm-up"), None
        write_nuclei_mosaic(data_directory, warm_up_directory, 5000)
        time_measurement(warm_up_directory, detect)  # This fills Numba's cache.
        for index, min_cell_count in enumerate(cell_counts):
            directory = Path(scratch, str(index))
            cell_count = write_nuclei_mosaic(data_directory, directory, min_cell_count)
            if qupath and index == 0:
                qupath_ms = measure_qupath_cpu_s(warm_up_directory, directory) / cell_count * 1e3
                print(f"QuPath: {cell_count:,} cells, {qupath_ms:.3f} ms each", flush=True)
            usage = time_measurement(directory, detect)
            cell_count = json.loads((directory / "mosaic" / "summary.json").read_bytes())["cell_count"]
            cell_ms = usage.cpu_s / cell_count * 1e3
            speedup = f", {qupath_ms / cell_ms:.1f} times as fast" if qupath_ms else ""
            print(f"HistoBridge: {cell_count:,} cells, {cell_ms:.3f} ms each, {usage.peak_gb:.2f} GB{speedup}")
    print(format_system_load())


if __name__ == "__main__":
    app()
