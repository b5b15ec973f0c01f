"""The numba options of all compiled functions in this package."""

from collections.abc import Callable
from typing import cast

from numba import njit


def jit[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function` with a disk cache, without the GIL, and with NumPy's error model, in which 0 / 0 is NaN."""
    return cast(Callable[Arguments, Result], njit(cache=True, nogil=True, error_model="numpy")(function))
