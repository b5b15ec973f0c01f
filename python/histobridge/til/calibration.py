"""The mapping from sTIL density to one lab's percentage scores, which the agreement analysis fits."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from histobridge.core.errors import HistoBridgeError, Parameter

FORMAT_VERSION = 1
CALIBRATION_KEY = "calibration"  # in the provenance


class Calibration(BaseModel):
    """A monotonic, piecewise linear function, defined on the range of densities that it was fitted on."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    densities_per_mm2: list[float] = Field(min_length=2)
    percents: list[float]
    cases: int
    cross_validated_error_pct: float  # mean absolute, in percentage points

    @model_validator(mode="after")
    def _check_monotonic(self) -> Self:
        if not (
            len(self.percents) == len(self.densities_per_mm2)
            and all(a < b for a, b in pairwise(self.densities_per_mm2))
            and all(a <= b for a, b in pairwise([0, *self.percents, 100]))
        ):
            raise ValueError(
                "densities_per_mm2 must increase, and percents must be as many and non-decreasing from 0 to 100"
            )
        return self

    def convert_to_percent(self, density_per_mm2: float | None) -> float | None:
        """Return the percentage, or None if `density_per_mm2` is None or outside the fitted range."""
        if density_per_mm2 is None or not self.densities_per_mm2[0] <= density_per_mm2 <= self.densities_per_mm2[-1]:
            return None
        return float(np.interp(density_per_mm2, self.densities_per_mm2, self.percents))

    def describe(self, density_per_mm2: float) -> str:
        """Return a sentence on the percentage of `density_per_mm2`, for a summary's notes."""
        percent = self.convert_to_percent(density_per_mm2)
        if percent is None:
            verb, index = ("starts", 0) if density_per_mm2 < self.densities_per_mm2[0] else ("ends", -1)
            return (
                f"No percentage is given: the calibration {verb} at {self.densities_per_mm2[index]:,.0f} sTILs per "
                f"mm², which is {self.percents[index]:.0f}%."
            )
        return (
            f"About {percent:.0f}% sTILs on your lab's scale (calibrated on {self.cases:,} cases, where the mean "
            f"error was {self.cross_validated_error_pct:.1f} points)."
        )


def read_calibration(path: str | Path) -> Calibration:
    """Read a `calibration.json`. Raise `HistoBridgeError` if it is missing, invalid or of a later format."""
    try:
        stored = json.loads(Path(path).read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise HistoBridgeError(f"{Path(path).name} was written by a later HistoBridge; upgrade to read it.")
        return Calibration.model_validate(stored)
    except OSError as error:
        raise HistoBridgeError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    except (ValueError, TypeError, KeyError) as error:
        raise HistoBridgeError(
            f"{Path(path).name} is not a calibration; give the calibration.json that `agreement` wrote with ",
            Parameter("calibrate", True),
            ".",
        ) from error


def describe_calibration(path: Path | None) -> dict[str, object]:
    """Return the provenance of the calibration in `path`. It holds the whole curve, so a rescore needs no file."""
    return {CALIBRATION_KEY: read_calibration(path).model_dump(mode="json")} if path else {}
