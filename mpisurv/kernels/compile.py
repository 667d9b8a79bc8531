"""How every kernel is compiled: once, for one signature, and cached on disk where that can be done.

Ranks that compile different signatures at once can collide in the cache. The cache notices edits
only to a kernel's own file, so touch those that call it too, which are the kernels that import it.
"""

import importlib
import os
import pickle
import pkgutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba import types

from mpisurv import kernels

F = TypeVar("F", bound=Callable[..., Any])

SLOW = ("following", "shrinkage", "coordinates", "small_fits")  # most of the compiling, which few fits need
CACHE_BYTES = 4 << 20  # enough for every kernel
# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
FLOAT, INT, BOOL = types.float64, types.int64, types.boolean
VECTOR = types.Array(FLOAT, 1, "C", readonly=True)
MATRIX = types.Array(FLOAT, 2, "C", readonly=True)
SINGLE_MATRIX = types.Array(types.float32, 2, "C", readonly=True)
MATRICES = types.Array(FLOAT, 3, "C", readonly=True)
INDICES = types.Array(INT, 1, "C", readonly=True)
INDEX_MATRIX = types.Array(INT, 2, "C", readonly=True)
FLAGS = types.Array(BOOL, 1, "C", readonly=True)
FLAG_MATRIX = types.Array(BOOL, 2, "C", readonly=True)
POSITIONS = types.uint32[::1]
BYTES = types.Array(types.uint8, 1, "C", readonly=True)
WORDS, OUT_WORDS = types.Array(types.uint32, 2, "C", readonly=True), types.uint32[:, ::1]
SIGNS = types.Array(types.int8, 1, "C", readonly=True)
OUT_VECTOR, OUT_MATRIX, OUT_MATRICES, OUT_INDICES = FLOAT[::1], FLOAT[:, ::1], FLOAT[:, :, ::1], INT[::1]


def named_tuple(kind: type, *members: Any) -> Any:
    """The type of a NamedTuple whose members have these types."""
    return types.NamedTuple(members, kind)


def kernel(*arguments: Any) -> Callable[[F], F]:
    def compiled(function: F) -> F:
        return _cached(function, arguments) or numba.njit(arguments, **OPTIONS)(function)

    return compiled


def _cached(function: F, arguments: tuple[Any, ...]) -> F | None:
    """None if the cache cannot be read. A full disk is found only after compiling, and that work is kept."""
    folder = cache_folder()
    if folder is None:
        return None
    dispatcher = numba.njit(cache=True, **OPTIONS)(function)
    try:
        dispatcher.compile(arguments)
    except (OSError, EOFError, pickle.UnpicklingError):
        for index in Path(folder).glob(f"*.{function.__name__}-*.nbi"):  # it may point to damaged or older code
            with suppress(OSError):
                index.unlink()
    if not dispatcher.signatures:
        return None
    dispatcher.disable_compile()
    return dispatcher


def cache_has_room() -> bool:
    """By trying, since a quota does not show in a disk's free space."""
    if cache_folder() is None:
        return False
    try:
        with tempfile.TemporaryFile(dir=cache_folder()) as probe:
            probe.write(bytes(CACHE_BYTES))
            os.fsync(probe.fileno())
    except OSError:
        return False
    return True


@cache
def cache_folder() -> str | None:
    """None when neither the installation nor the home folder can be written."""
    try:
        return numba.njit(cache=True)(load).stats.cache_path
    except RuntimeError:
        return None


def load(slow_too: bool = True) -> None:
    """Import the kernels, which compiles those that are not in the cache."""
    for module in pkgutil.iter_modules(kernels.__path__):
        if slow_too or module.name not in SLOW:
            importlib.import_module(f"{kernels.__name__}.{module.name}")
