"""`histobridge doctor`."""

import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from histobridge import __version__
from histobridge.cli.errors import FlagFormatter
from histobridge.cli.qupath import QuPathOption
from histobridge.core.errors import HistoBridgeError

if TYPE_CHECKING:
    from histobridge.qupath.install.discovery import QuPathInstallation


def doctor(qupath_home: QuPathOption = None) -> None:
    """Check Python, the GPU, the models, QuPath and the bridge, and say how to mend each."""
    from histobridge.qupath.install.discovery import QuPathNotFoundError, find_qupath

    passed = [_run_check("Python", _check_python), _run_check("GPU", _check_gpu), _run_check("Models", _check_models)]
    try:
        qupath = find_qupath(qupath_home)
    except HistoBridgeError as error:
        is_optional = isinstance(error, QuPathNotFoundError)
        message = f"{FlagFormatter().format_error(error)} The command line works without it."
        _print_status("absent" if is_optional else "FAILED", "QuPath", message)
        passed.append(is_optional)
    else:
        _print_status("ok", "QuPath", str(qupath))
        passed.append(_run_check("Bridge", lambda: _check_bridge(qupath)))
    raise typer.Exit(0 if all(passed) else 1)


def _run_check(subject: str, check: Callable[[], str]) -> bool:
    try:
        status, message = "ok", check()
    except HistoBridgeError as error:
        status, message = "FAILED", FlagFormatter().format_error(error)
    except (ImportError, OSError) as error:
        status, message = "FAILED", f"A library does not load ({error}); install HistoBridge in a new environment."
    _print_status(status, subject, message)
    return status == "ok"


def _print_status(status: str, subject: str, message: str) -> None:
    typer.echo(f"{status:<7}{subject:<8}{message}")


def _check_python() -> str:
    import openslide

    from histobridge import score_slide  # noqa: F401  # Loads the native libraries that a job needs.

    return (
        f"HistoBridge {__version__} on Python {platform.python_version()} ({sys.executable}), "
        f"OpenSlide {openslide.__library_version__}"
    )


def _check_gpu() -> str:
    from histobridge.models import choose_device

    device = choose_device()
    if not device.is_gpu and shutil.which("nvidia-smi"):
        return (
            f"{device.description}. An NVIDIA driver is installed: check that `nvidia-smi` lists a card, and "
            "install the PyTorch for its CUDA version from https://pytorch.org/get-started/locally."
        )
    return device.description


def _check_models() -> str:
    import numpy as np
    import torch

    from histobridge.models import load_model

    try:
        models = [load_model("tissue"), load_model("cells")]
    except HistoBridgeError as error:
        raise HistoBridgeError(f"A shipped model is damaged; install HistoBridge again. ({error})") from error
    for model in models:
        side_px = 2 * model.card.architecture.context_px + 64
        try:
            with torch.inference_mode():
                model.predict(np.zeros((side_px, side_px, 3), np.uint8))
        except RuntimeError as error:
            raise HistoBridgeError(
                f"The {model.card.task} model does not run on {model.device.description} ({error}); "
                "install a PyTorch that supports this device, or use --device cpu."
            ) from error
    return ", ".join(f"{model.card.task} {model.card.sha256[:8]}" for model in models) + "; both run"


def _check_bridge(qupath: QuPathInstallation) -> str:
    reply = qupath.run_script("check.groovy")
    if "error" in reply:
        raise HistoBridgeError(reply["error"])
    message = f"QuPath reaches {reply['python']}, which runs on {reply['device']}"
    # Not resolved: the interpreters of two virtual environments link to one file.
    if Path(reply["python"]).parent != Path(sys.executable).parent:
        message += ". That is another Python; `histobridge qupath install` switches to this one."
    return message
