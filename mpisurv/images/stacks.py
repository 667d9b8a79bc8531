"""Images that are stacked in one .npy or .npz file, and read from it one at a time."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from mpisurv.arrays import Array
from mpisurv.design.grids import VoxelGrid
from mpisurv.design.image_options import ImageOptions
from mpisurv.design.levels import as_label
from mpisurv.errors import InputError, listed
from mpisurv.images.sources import Image, ImageSource, Voxels, read_values

NAMELESS = ""  # the one array in a .npy file


@dataclass(frozen=True)
class _Stored:
    """An array in a file."""

    shape: tuple[int, ...]
    kind: np.dtype[Any]
    is_fortran: bool
    start: int  # the byte of its first value
    file: Callable[[], IO[bytes]]  # the same open one each time
    whole: Callable[[], Array]

    def item(self, position: int) -> Array:
        if self.is_fortran:  # so each item is spread through the whole file
            return self.whole()[position]
        count = math.prod(self.shape[1:])
        start = self.start + position * count * self.kind.itemsize
        return read_values(self.file(), start, count, self.kind).reshape(self.shape[1:])


def open_stack(options: ImageOptions, id_column: str, opened_files: ExitStack) -> ImageSource:
    """It can be read until `opened_files` is closed."""
    arrays = _arrays(options.source, opened_files)
    named = [options.key] if options.key else [key for key, array in arrays.items() if len(array.shape) > 2]
    stack = arrays.get(named[0]) if len(named) == 1 else None
    if stack is None or len(stack.shape) not in (3, 4) or stack.kind.kind not in "biuf":
        which = "" if NAMELESS in arrays else f" Say which of {listed(arrays)} it is with --image-key."
        raise InputError(f"{options.source} must hold one stack of matrices or volumes, with subjects first.{which}")
    own = _key_of_ids(arrays, options.ids, id_column)
    ids = _labels(arrays[own].whole()) if own else _listed_ids(options, id_column)
    if len(ids) != stack.shape[0]:
        raise InputError(
            f"{options.source} has {stack.shape[0]:,} images, but there are {len(ids):,} identifiers for them."
        )
    ids = [as_label(name.strip()) for name in ids]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{options.source} has more than one image of {listed(repeated)}. Keep one for each subject.")
    grid = VoxelGrid(stack.shape[1:])
    positions = {name: position for position, name in enumerate(ids)}
    return ImageSource(options.source, ids, positions, {}, lambda at: Image(grid, lambda: Voxels(stack.item(at))))


def _arrays(path: str, opened_files: ExitStack) -> dict[str, _Stored]:
    """By name, but for those that would take pickle to read."""
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {NAMELESS: _described(lambda: Path(path).open("rb"), lambda: loaded, opened_files)}
    archive: ZipFile = opened_files.enter_context(loaded).zip
    arrays = {
        name.removesuffix(".npy"): _described(partial(archive.open, name), partial(loaded.get, name), opened_files)
        for name in archive.namelist()
        if name.endswith(".npy")
    }
    return {name: array for name, array in arrays.items() if not array.kind.hasobject}


def _described(opened: Callable[[], IO[bytes]], whole: Callable[[], Array], opened_files: ExitStack) -> _Stored:
    with opened() as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, kind = read_header(file)
        return _Stored(
            shape, kind, is_fortran, file.tell(), cache(lambda: opened_files.enter_context(opened())), cache(whole)
        )


def _key_of_ids(keys: Collection[str], given: str | None, id_column: str) -> str | None:
    wanted = [given.casefold()] if given else [id_column.casefold(), "id", "ids"]
    return next((key for key in keys if key.casefold() in wanted), None)


def _listed_ids(options: ImageOptions, id_column: str) -> list[str]:
    if not (options.ids and Path(options.ids).is_file()):
        raise InputError(
            f"Images are joined by identifier, never by order, and {options.source} has no "
            f"array {options.ids or id_column!r}. "
            "Give --image-ids: an array of numbers or str in it, or a text file with one identifier a line."
        )
    path = Path(options.ids)
    if path.suffix == ".npy":
        return _labels(np.load(path))
    return list(filter(str.strip, path.read_text("utf-8-sig").splitlines()))


def _labels(array: Array) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in array.ravel().tolist()]
