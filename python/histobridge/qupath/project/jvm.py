"""The JVM inside this process: paquo with the extension on the class path. No other module imports JPype.

Commands on a project run the extension's own batches, so they change an image exactly as the menu does.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jpype

from histobridge.core.arrays import Array
from histobridge.core.errors import Cancelled, HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.core.settings import Settings
from histobridge.qupath.install.discovery import QuPathInstallation, find_qupath
from histobridge.qupath.install.jar import obtain_jar
from histobridge.qupath.project.project_file import ProjectImage, find_project_file

type JavaObject = Any

WORKER_MEMORY_BYTES = 6e9  # for QuPath's objects and the service
_PROGRESS_STEP_COUNT = 1000
_EXTENSION_CLASS = "histobridge.qupath.HistoBridge"


@dataclass(frozen=True)
class Runtime:
    """The files that the JVM loads. They are found once, and passed to each worker."""

    qupath: QuPathInstallation
    jar: Path


def find_runtime(qupath_home: Path | None = None) -> Runtime:
    qupath = find_qupath(qupath_home)
    return Runtime(qupath, obtain_jar(qupath))


def load_class(name: str) -> JavaObject:
    return jpype.JClass(name)


def start_jvm_once(runtime: Runtime) -> None:
    """Start paquo's JVM unless it is running. The extension starts its service with this process's Python."""
    if jpype.isJVMStarted():
        return
    jpype.addClassPath(runtime.jar)
    os.environ["HISTOBRIDGE_PYTHON"] = sys.executable
    import paquo
    from paquo.jpype_backend import start_jvm

    options = [*paquo.settings.java_opts, "--enable-native-access=ALL-UNNAMED", "-Djava.awt.headless=true"]
    try:
        start_jvm(finder_kwargs={"qupath_dir": runtime.qupath.home, "java_opts": options})
    except (OSError, RuntimeError) as error:
        raise HistoBridgeError(
            f"{runtime.qupath} cannot be started from Python ({error}); install it again."
        ) from error
    import paquo.projects  # This import turns QuPath's debug log on.

    load_class("qupath.lib.gui.logging.LogManager").setOff()
    # QuPath's launcher sets up this tile cache. Without it, the tiles would be decoded again for each cell.
    cache_bytes = load_class("java.lang.Runtime").getRuntime().maxMemory() // 8
    store = load_class("qupath.lib.gui.images.stores.ImageRegionStoreFactory").createImageRegionStore(cache_bytes)
    image_class = load_class("java.awt.image.BufferedImage")
    load_class("qupath.lib.images.servers.ImageServerProvider").setCache(store.getCache(), image_class)


@contextmanager
def open_project(path: Path, qupath_home: Path | None = None) -> Iterator[Any]:
    """Yield the `paquo.projects.QuPathProject` at `path`, read-only, and stop the service afterwards."""
    file = find_project_file(path)
    start_jvm_once(find_runtime(qupath_home))
    try:
        yield _load_project(file)
    finally:
        load_class(_EXTENSION_CLASS).stopService()


@contextmanager
def translate_java_exceptions(subject: str) -> Iterator[None]:
    """Raise each Java exception of the block as a `HistoBridgeError` whose message names `subject`."""
    try:
        yield
    except load_class("java.util.concurrent.CancellationException") as error:
        raise Cancelled("The job was cancelled.") from error
    except load_class("histobridge.bridge.BridgeException") as error:
        message = str(error.getMessage())
        raise HistoBridgeError(message if subject in message else f"{subject}: {message}") from error
    except jpype.JException as error:
        cause = next(iter(str(error.getMessage() or error).splitlines()), "")
        raise HistoBridgeError(f"{subject} ({cause}); open it in QuPath to see what is wrong.") from error


def create_job_builder(
    method_name: str, *arguments: str, settings: Settings, options: Mapping[str, object] | None = None
) -> JavaObject:
    """Call `HistoBridge.<method_name>(*arguments)`, and set `options` and the fields of `settings` that are set."""
    builder = getattr(load_class(_EXTENSION_CLASS), method_name)(*arguments)
    values = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True) | dict(options or {})
    for name, value in values.items():
        builder.set(name, value)
    return builder


def create_import_batch(plan_json: str, read_values: Callable[[list[str]], Array]) -> JavaObject:
    """Return the batch that imports a result. `read_values` gives the float32 measurements of cells by object ID."""

    def read_java_values(object_ids: JavaObject) -> JavaObject:
        return jpype.JArray(jpype.JFloat)(read_values(list(map(str, object_ids))).ravel())

    class_name = "histobridge.qupath.batch.ResultImport"
    cell_values = jpype.JProxy(f"{class_name}$CellValues", dict={"readValues": read_java_values})
    return load_class(class_name).createBatch(plan_json, cell_values)


def create_monitor(progress: Progress) -> JavaObject:
    """Adapt `progress` to `histobridge.bridge.Monitor`."""

    def report_progress(stage: JavaObject, fraction: float) -> None:
        with suppress(Cancelled):  # Java polls `isCancelled`.
            progress.start_stage(str(stage), _PROGRESS_STEP_COUNT)
            progress.advance(round(fraction * _PROGRESS_STEP_COUNT))

    def is_cancelled() -> bool:
        try:
            progress.raise_if_cancelled()
        except Cancelled:
            return True
        return False

    return jpype.JProxy("histobridge.bridge.Monitor", dict={"progress": report_progress, "isCancelled": is_cancelled})


@dataclass(frozen=True)
class BatchRunner:
    """Runs Java batches on the images of `project_file`, in a worker process that keeps its JVM."""

    project_file: Path
    runtime: Runtime
    force: bool

    def run(self, create_batch: Callable[[], JavaObject], image: ProjectImage, progress: Progress) -> str:
        """Change and save `image`, and return the outcome as JSON."""
        start_jvm_once(self.runtime)
        entry = _load_entries(self.project_file).get(image.id)
        if entry is None:
            raise HistoBridgeError(f"{image.name} was removed from the project meanwhile; run this again.")
        with translate_java_exceptions(image.name):
            batch = create_batch().monitor(create_monitor(progress))
            return str((batch.force() if self.force else batch).run(entry).toJson())


@cache
def _load_entries(file: Path) -> dict[str, JavaObject]:
    return {str(entry.getID()): entry for entry in _load_project(file).java_object.getImageList()}


def _load_project(file: Path) -> Any:
    """Open `file` read-only, so that it is never rewritten."""
    from paquo.projects import QuPathProject

    with translate_java_exceptions(f"{file} cannot be opened"):
        return QuPathProject(file, mode="r")
