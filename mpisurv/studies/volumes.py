"""A cohort of brain volumes with a planted effect, and a phantom to build it from."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy.special import expit

from mpisurv.arrays import Array, Floats
from mpisurv.design.images import ImageLayout
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import INTERCEPT, Schema
from mpisurv.report.formats import ALIGNED, Columns, write_csv, write_nifti
from mpisurv.studies.designs import Draw, NormalDesign

# The phantom lies as MNI templates do: x to the right, y forwards and z up, with x = 0 on the midline.
SHAPE = (40, 48, 40)
AFFINE = np.array([[4.0, 0, 0, -78], [0, 4, 0, -110], [0, 0, 4, -70], [0, 0, 0, 1]])
CENTRE = (-28.0, -20.0, -12.0)  # of the planted region, in mm: about where the left hippocampus is
RADIUS = 12.0

NOISE = 0.1  # the standard deviation of a voxel between subjects, as a share of its mean
NOISE_REACH = 6.0  # in mm: the standard deviation of the blur that makes that noise smooth
LOSS = 0.15  # the standard deviation of the share of the region's tissue that a subject has lost or gained
MEAN_AGE = 70.0
AGE_SPREAD = 8.0
AGE_EFFECT = -0.04
MEAN_LOG_TIME = 3.5
ERROR = 0.5

TABLE = "subjects.csv"
TRUE_MAP = "truth/theta.nii.gz"  # in a folder of their own, or they would be taken for subjects
MASK = "truth/mask.nii.gz"
FILES = (TABLE, "sim-[0-9][0-9][0-9][0-9]*.nii.gz", TRUE_MAP, MASK)  # never sub-, which a user's own scans may be


@dataclass(frozen=True)
class VolumeDesign:
    """Subjects differ from a template by smooth noise, and in how much of one region they have.

        volume = template * (1 + NOISE * field + LOSS * u * region)
        log T = MEAN_LOG_TIME + <volume - template, theta> + AGE_EFFECT * (age - MEAN_AGE) + ERROR * e

    u, e and each voxel of the field are standard normal. theta is a multiple of `region`. log C is uniform from 0 up.
    """

    adaptive: ClassVar[bool] = False
    template: Floats
    affine: Floats
    region: Floats  # each voxel's weight, from 0 to 1
    censored: float = 0.3
    effect: float = 0.8  # the standard deviation of <volume, theta>

    def __post_init__(self) -> None:
        self._log_times()  # which refuses a share of censoring that cannot be had

    @property
    def layout(self) -> ImageLayout:
        shape = self.template.shape
        return ImageLayout(shape, source_shape=shape, affine=tuple(self.affine.ravel().tolist()), space=ALIGNED)

    @property
    def coefficients(self) -> dict[str, float]:
        intercept = MEAN_LOG_TIME - AGE_EFFECT * MEAN_AGE - float(np.sum(self.template * self.theta))
        return {INTERCEPT: intercept, "age": AGE_EFFECT}

    @cached_property
    def theta(self) -> Floats:
        tissue = self.template * self.region
        by_noise = NOISE**2 * np.sum(_along_axes(tissue, [blur.T for blur in self._blurs]) ** 2)
        by_loss = (LOSS * np.sum(tissue * self.region)) ** 2
        return self.region * self.effect / math.sqrt(by_noise + by_loss)

    def draw(self, random: np.random.Generator, rows: int, after: Draw | None = None) -> Draw:
        volumes = np.array([self._volume(random) for _ in range(rows)])
        age = random.normal(MEAN_AGE, AGE_SPREAD, rows).round(1)
        by_volume = np.einsum("nijk,ijk", volumes - self.template, self.theta)
        mean = MEAN_LOG_TIME + by_volume + AGE_EFFECT * (age - MEAN_AGE)
        log_time = mean + random.normal(0, ERROR, rows)
        limit = random.uniform(0, self._log_times().censoring_limit, rows)
        return Draw(
            age[:, None], Outcomes(np.exp(np.minimum(log_time, limit)), log_time <= limit), mean, images=volumes
        )

    def _volume(self, random: np.random.Generator) -> Array:
        field = _along_axes(random.standard_normal([blur.shape[1] for blur in self._blurs]), self._blurs)
        change = NOISE * field + LOSS * random.standard_normal() * self.region
        return (self.template * (1 + change)).astype(np.float32)

    @cached_property
    def _blurs(self) -> list[Floats]:
        """For each axis, (voxels, knots): from white noise at evenly spaced knots to smooth noise of variance 1."""
        blurs = []
        for count, size in zip(self.template.shape, np.linalg.norm(self.affine[:3, :3], axis=0), strict=True):
            distances = size * np.arange(count)[:, None] - np.arange(0, size * count + NOISE_REACH, NOISE_REACH)
            weights = np.exp(-0.5 * (distances / NOISE_REACH) ** 2)
            blurs.append(weights / np.linalg.norm(weights, axis=1, keepdims=True))
        return blurs

    def _log_times(self) -> NormalDesign:
        """A design whose log times have the same law."""
        return NormalDesign(MEAN_LOG_TIME, (self.effect, AGE_EFFECT * AGE_SPREAD), ERROR**2, self.censored)


def volumes(censored: float = 0.3) -> VolumeDesign:
    """The phantom, in which less tissue in one region on the left brings the event sooner."""
    template = phantom()
    return VolumeDesign(template, AFFINE, ball(SHAPE, AFFINE, CENTRE, RADIUS) * (template > 0), censored)


def ball(shape: Sequence[int], affine: Floats, centre: Sequence[float], radius: float) -> Floats:
    """1 at the voxels within `radius` mm of `centre`, and 0 elsewhere."""
    return (_distance(_millimetres(shape, affine), centre, (radius,) * 3) <= 1).astype(float)


def phantom() -> Floats:
    """A cartoon of grey matter, made of ellipsoids: a folded cortex around white matter, ventricles and deep nuclei."""
    x, y, z = _millimetres(SHAPE, AFFINE)
    mirrored = [np.abs(x), y, z]

    def inside(centre: Sequence[float], radii: Sequence[float]) -> Floats:
        """With an edge that is a few mm wide."""
        return expit((1 - _distance(mirrored, centre, radii)) * min(radii) / 1.2)

    cerebrum = np.maximum(inside((8, -16, 20), (60, 84, 54)), inside((38, -14, -14), (26, 48, 24)))
    white_matter = np.maximum(inside((24, -16, 22), (30, 66, 36)), inside((44, -18, -10), (9, 32, 11)))
    nuclei = np.maximum(inside((14, -12, 6), (10, 18, 10)), inside((28, -20, -12), (11, 20, 11)))
    folds = 0.8 + 0.07 * np.cos(x / 5) * np.sin(y / 5) * np.sin(z / 5)
    fissure = np.exp(-0.5 * (x / 3) ** 2) * expit((z - 20) / 4)
    tissue = np.maximum(cerebrum * (folds * (1 - white_matter) + 0.3 * white_matter), 0.9 * nuclei)
    tissue *= (1 - 0.9 * inside((10, -12, 24), (7, 30, 7))) * (1 - 0.8 * fissure)
    cerebellum = inside((14, -66, -38), (34, 26, 20))
    stem = inside((0, -30, -38), (11, 12, 28))
    tissue = np.maximum.reduce([tissue, 0.75 * cerebellum, 0.4 * stem])
    return np.where(tissue > 0.03, tissue, 0)


def write_cohort(folder: Path, design: VolumeDesign, chunks: Iterable[Mapping[str, Array]], rows: int) -> None:
    """A NIfTI file for each subject, their table, and the truth."""
    digits = max(4, len(str(rows)))

    def written() -> Iterator[Columns]:
        done = 0
        for chunk in chunks:
            names = [f"sim-{done + at + 1:0{digits}}" for at in range(len(chunk["time"]))]
            for name, volume in zip(names, chunk["image"], strict=True):
                write_nifti(volume, design.affine, ALIGNED, folder / f"{name}.nii.gz")
            done += len(names)
            yield {"id": names, "time": chunk["time"], "event": chunk["event"].astype(int), "age": chunk["x"][:, 0]}

    write_csv(folder / TABLE, written())
    (folder / TRUE_MAP).parent.mkdir()
    write_nifti(design.theta, design.affine, ALIGNED, folder / TRUE_MAP)
    write_nifti(design.template > 0, design.affine, ALIGNED, folder / MASK)


def as_converted(schema: Schema, chunks: Iterable[Mapping[str, Array]]) -> tuple[Schema, Iterator[dict[str, Array]]]:
    """What `convert` would store of the phantom's files: the mean of each 2 x 2 x 2 block, which is 8 mm wide."""
    i, j, k = (count // 2 for count in SHAPE)
    layout = schema.image and replace(schema.image, shape=(i, j, k))

    def halved(chunk: Mapping[str, Array]) -> dict[str, Array]:
        return {**chunk, "image": chunk["image"].reshape(-1, i, 2, j, 2, k, 2).mean(axis=(2, 4, 6), dtype=float)}

    return replace(schema, image=layout), map(halved, chunks)


def _millimetres(shape: Sequence[int], affine: Floats) -> list[Floats]:
    """x, y and z of every voxel."""
    i, j, k = np.indices(shape, sparse=True)
    return [row[0] * i + row[1] * j + row[2] * k + row[3] for row in affine[:3]]


def _distance(places: Sequence[Floats], centre: Sequence[float], radii: Sequence[float]) -> Floats:
    """From the centre of an ellipsoid, whose surface is at 1."""
    return np.sqrt(sum(((at - middle) / radius) ** 2 for at, middle, radius in zip(places, centre, radii, strict=True)))


def _along_axes(volume: Floats, matrices: Sequence[Floats]) -> Floats:
    """Multiply each axis by its matrix. Not by BLAS, whose rounding varies with threads."""
    for matrix in matrices:
        volume = np.einsum("ijk,li->jkl", volume, matrix)
    return volume
