"""Error messages in the command line's terms: each `Parameter` is spelled as its flag."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from histobridge.core.errors import HistoBridgeError, Parameter, format_error

# Python names whose flag is not their own name.
_COMMON_FLAGS = {
    "output_directory": "--out",
    "folder": "--out",
    "default_pixel_size": "--pixel-size",
    "qupath_home": "--qupath",
}


@dataclass(frozen=True)
class FlagFormatter:
    """`flags` are a command's own exceptions, by parameter name. Those of a Boolean may be "--on/--off"."""

    flags: Mapping[str, str] = field(default_factory=dict)

    def format_parameter(self, parameter: Parameter) -> str:
        name, value = parameter
        flag, _, off_flag = (self.flags.get(name) or _COMMON_FLAGS.get(name) or format_flag(name)).partition("/")
        if value is False:
            return off_flag or f"--no-{flag.removeprefix('--')}"
        if value is None or value is True:
            return flag
        values = value if isinstance(value, list | tuple) else [value]
        return " ".join(f"{flag} {shlex.quote(item) if isinstance(item, str) else item}" for item in values)

    def format_error(self, error: BaseException) -> str:
        return format_error(error, self.format_parameter)

    @contextmanager
    def rewrite_errors(self) -> Iterator[None]:
        """Replace the parts of a `HistoBridgeError` from the block with its formatted message."""
        try:
            yield
        except HistoBridgeError as error:
            error.args = (self.format_error(error),)
            raise


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
