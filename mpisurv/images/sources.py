"""What every source of images gives: subjects by identifier, each with a grid, and voxels that are read on demand."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.design.grids import VoxelGrid
from mpisurv.errors import InputError
from mpisurv.images.finding import SubjectFile

MAX_VOXELS = 2**28  # of one source image, which is held whole, in its file's own type


@dataclass(frozen=True)
class Voxels:
    """They mean raw * slope + intercept. Only the part that is asked for becomes float64."""

    raw: Array
    slope: float = 1.0
    intercept: float = 0.0

    def __getitem__(self, box: tuple[slice, ...]) -> Floats:
        """A new array."""
        values = self.raw[box].astype(np.float64)
        if (self.slope, self.intercept) != (1, 0):
            values *= self.slope
            values += self.intercept
        return values


@dataclass(frozen=True)
class Image:
    grid: VoxelGrid
    read: Callable[[], Voxels]
    unit: float = 1.0  # the length, in mm, of the unit in which its header was written

    def facing_as(self, standard: VoxelGrid) -> "Image":
        turn = self.grid.turn_to(standard)

        def read() -> Voxels:
            voxels = self.read()
            return replace(voxels, raw=turn.of(voxels.raw))

        return Image(self.grid.turned(turn), read, self.unit) if turn else self


@dataclass(frozen=True)
class ImageSource:
    name: str
    subjects: Sequence[str]  # of each image, in the order in which they are read most quickly
    positions: Mapping[str, int]  # among those, by every identifier that a table may use
    files: Mapping[str, Sequence[SubjectFile]]  # all that each identifier fits; a stack has none
    _open: Callable[[int], Image]

    def image(self, subject: str) -> Image:
        with self._explained(subject):
            return within_limit(self._open(self.positions[subject]), f"The image of {subject!r}")

    def voxels(self, subject: str, standard: VoxelGrid) -> Voxels:
        """With their axes in the standard's order and directions."""
        image = self.image(subject).facing_as(standard)
        with self._explained(subject):
            return image.read()

    def _explained(self, subject: str) -> AbstractContextManager[None]:
        return explained(f"the image of subject {subject!r} in {self.name}")


def within_limit(image: Image, name: str) -> Image:
    if math.prod(image.grid.shape) > MAX_VOXELS:
        raise InputError(
            f"{name} has shape {image.grid.shape}, and the limit is {MAX_VOXELS:,} voxels. Resample the images first."
        )
    return image


def read_values(file: IO[bytes], start: int, count: int, kind: np.dtype[Any]) -> Array:
    """`count` of them, from the byte `start`. A compressed file is quick only if it is read from front to back."""
    file.seek(start)
    content = file.read(count * kind.itemsize)
    if len(content) < count * kind.itemsize:
        raise EOFError("the file is cut short.")
    return np.frombuffer(content, kind)


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {what}: {' '.join(str(error).split())}") from error
