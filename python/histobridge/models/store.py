"""The model directory of every kind of model: a JSON card, and safetensors weights with the card's checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.io.atomic import stage_directory
from histobridge.io.output_directory import OutputDirectory, Record
from histobridge.models.card import ModelCard

if TYPE_CHECKING:
    from torch import Tensor

CARD_FILE_NAME, WEIGHTS_FILE_NAME = "card.json", "weights.safetensors"


def parse_card[Card: BaseModel](directory: Path, card_type: type[Card], remedy: str) -> Card:
    """Return the card in `directory`, or raise a `HistoBridgeError` whose message ends with `remedy`."""
    try:
        return card_type.model_validate_json((directory / CARD_FILE_NAME).read_bytes())
    except (OSError, ValidationError) as error:
        raise HistoBridgeError(f"{directory} has no {CARD_FILE_NAME} that this version can read; {remedy}.") from error


def read_card(directory: Path) -> ModelCard:
    """Return the card of the tissue or cell model in `directory`."""
    return parse_card(directory, ModelCard, "name a directory written by `histobridge train`")


def write_card(directory: Path, card: BaseModel) -> None:
    (directory / CARD_FILE_NAME).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def update_card(directory: Path, **values: object) -> None:
    """Atomically replace the keys of `values` in the card in `directory`, and keep all its other keys."""
    with stage_directory(directory, CARD_FILE_NAME) as stage:
        text = json.dumps(json.loads((directory / CARD_FILE_NAME).read_bytes()) | values, indent=2, ensure_ascii=False)
        (stage / CARD_FILE_NAME).write_text(text + "\n", encoding="utf-8")


def write_weights(directory: Path, tensors: Mapping[str, Tensor]) -> str:
    """Write `tensors` as the weights in `directory`, and return the file's SHA-256."""
    import safetensors.torch

    content = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    (directory / WEIGHTS_FILE_NAME).write_bytes(content)
    return hashlib.sha256(content).hexdigest()


@contextmanager
def open_weights(directory: Path, sha256: str) -> Iterator[dict[str, Tensor]]:
    """Yield the weights in `directory`. A checksum mismatch, or a failure to load them, raises `HistoBridgeError`."""
    import safetensors.torch

    path = directory / WEIGHTS_FILE_NAME
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise HistoBridgeError(f"{path} does not match its card's checksum; copy the model again.")
    try:
        yield safetensors.torch.load(content)
    except (RuntimeError, ValueError, LookupError, safetensors.SafetensorError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise HistoBridgeError(
            f"{path} does not hold the network that its card describes ({cause}); copy the model again."
        ) from error


def check_model_directory(directory: Path, job: str, *other_file_names: str) -> None:
    """Raise `HistoBridgeError` if `stage_model` would, so that a job fails before it trains."""
    _check_no_card(directory)
    _create_output_directory(directory, job, other_file_names).check()
    _check_no_card(directory)  # The check completes an interrupted commit.


@contextmanager
def stage_model(directory: Path, job: str, *other_file_names: str) -> Iterator[Path]:
    """Yield a staging directory, and move its files into `directory` on success.

    The card that the caller writes there becomes the record of the `OutputDirectory`, with `job` and the manifest.
    """
    check_model_directory(directory, job, *other_file_names)
    record: Record = {}
    with _create_output_directory(directory, job, other_file_names).stage(record) as stage:
        yield stage
        _check_no_card(directory)  # A concurrent run may have committed while this one waited for the lock.
        record |= json.loads((stage / CARD_FILE_NAME).read_bytes()) | {"job": job}
        (stage / CARD_FILE_NAME).unlink()


def _create_output_directory(directory: Path, job: str, other_file_names: tuple[str, ...]) -> OutputDirectory:
    return OutputDirectory(directory, job, CARD_FILE_NAME, (WEIGHTS_FILE_NAME, *other_file_names))


def _check_no_card(directory: Path) -> None:
    """Unlike other outputs, a model is not replaced by a later run of its job."""
    if (directory / CARD_FILE_NAME).exists():
        raise HistoBridgeError(
            f"{directory} already holds a model, which results may refer to; choose another ",
            Parameter("output_directory"),
            ".",
        )
