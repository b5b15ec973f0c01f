"""Errors that users can correct, and the parameter references in their messages."""

from collections.abc import Callable
from typing import NamedTuple


class Parameter(NamedTuple):
    """A reference to a setting or argument in an error message, which each front end spells in its own way.

    Attributes:
        name: The Python name, such as `pixel_size`.
        value: The offending or suggested value, or None to refer to the parameter alone.
    """

    name: str
    value: object = None


type ParameterFormatter = Callable[[Parameter], str]


def format_keyword(parameter: Parameter) -> str:
    """Spell `parameter` as a Python keyword argument."""
    return f"`{parameter.name}`" if parameter.value is None else f"`{parameter.name}={parameter.value!r}`"


class HistoBridgeError(Exception):
    """An error that the user can correct. Its message names the file, the cause and the remedy.

    The arguments are the consecutive parts of the message, each a string or a `Parameter`:
    `HistoBridgeError(f"{path} states no pixel size; set ", Parameter("pixel_size"), ".")`.
    To add context, pass the parts on: `HistoBridgeError(f"{path}: ", *error.args)`.
    """

    @property
    def parameter(self) -> str | None:
        """The name of the first parameter in the message."""
        return next((part.name for part in self.args if isinstance(part, Parameter)), None)

    @property
    def value(self) -> object:
        """The value of the first parameter in the message."""
        return next((part.value for part in self.args if isinstance(part, Parameter)), None)

    def __str__(self) -> str:
        return format_error(self)


class NotHeError(HistoBridgeError):
    """The image is not stained with H&E, so the networks' output is invalid."""

    reason = ""

    @classmethod
    def from_cause(cls, image_name: str, cause: str) -> NotHeError:
        """Create the error, with a `reason` that omits `image_name`, for a result's summary."""
        error = cls(
            f"{image_name} does not look like H&E: {cause}; if it is H&E, give ", Parameter("check_stain", False), "."
        )
        error.reason = f"The image does not look like H&E: {cause}. If it is H&E, turn off the stain check."
        return error


class WrongPixelSizeError(HistoBridgeError):
    """The scale of the tissue contradicts the image's pixel size."""


class Cancelled(HistoBridgeError):  # noqa: N818
    """The caller cancelled the job."""


def format_error(error: BaseException, format_parameter: ParameterFormatter = format_keyword) -> str:
    """Return the message of `error`, with each `Parameter` spelled by `format_parameter`."""
    if isinstance(error, HistoBridgeError):
        return "".join(format_parameter(part) if isinstance(part, Parameter) else str(part) for part in error.args)
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        return f"{prefix}{error.strerror or error}; check the path, its permissions and the free space."
    return str(error)
