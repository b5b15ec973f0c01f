"""Errors about combinations of settings."""

import re

from histobridge.core.errors import HistoBridgeError, Parameter


def create_settings_error(template: str) -> HistoBridgeError:
    """Return an error in which each `{name}` of the constant `template` is a `Parameter`."""
    parts = re.split(r"\{(\w+)\}", template)
    return HistoBridgeError(*(Parameter(part) if index % 2 else part for index, part in enumerate(parts)))
