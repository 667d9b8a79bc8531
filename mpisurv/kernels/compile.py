"""How every kernel is compiled: once, for one signature, and cached on disk.

Ranks that compile different signatures at once can collide in the cache. A kernel may call only
kernels of its own file, because an edit elsewhere does not refresh the cache.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba import types

F = TypeVar("F", bound=Callable[..., Any])

FLOAT, INT, BOOL = types.float64, types.int64, types.boolean
VECTOR = types.Array(FLOAT, 1, "C", readonly=True)
MATRIX = types.Array(FLOAT, 2, "C", readonly=True)
INDICES = types.Array(INT, 1, "C", readonly=True)
FLAGS = types.Array(types.boolean, 1, "C", readonly=True)
FLAG_MATRIX = types.Array(types.boolean, 2, "C", readonly=True)
OUT_VECTOR, OUT_MATRIX, OUT_INDICES = FLOAT[::1], FLOAT[:, ::1], INT[::1]


def kernel(*arguments: Any) -> Callable[[F], F]:
    # Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
    return numba.njit(arguments, cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
