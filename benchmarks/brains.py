"""Cohorts of grey-matter volumes, built from a template in MNI space, with effects planted where we know."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import nibabel
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.ndimage import affine_transform, gaussian_filter

from mpisurv.arrays import Array, Floats
from mpisurv.design.outcomes import Outcomes

# The centres, in mm, and the signs of the blobs that make each true map.
EFFECTS = {
    "Hippocampi": {(-26, -20, -16): 1, (26, -20, -16): 1},
    "Two regions": {(-26, -20, -16): 1, (44, 24, 0): -1},
    "One side": {(26, -20, -16): 1},
}
BLOB_SD = 8  # mm. The planted region is where a blob is above a third of its height.
NOISE_SD = 4  # mm, of the Gaussian that smooths the differences between subjects
VARIATION = 0.12  # between subjects, as a share of a voxel's grey matter
ATROPHY = 0.03  # the same, for a standard deviation of age
BACKGROUND = 0.05  # a template's voxel with less is zero in everyone
# On log time, for a standard deviation of each. The true model then has a concordance of about 0.81.
OF_IMAGE, OF_AGE, OF_ERROR = 0.8, 0.5, 0.85


@dataclass(frozen=True)
class Brains:
    template: Floats
    affine: Floats

    @classmethod
    def of(cls, path: Path, size: int) -> Self:
        """From a template with voxels of 1 mm, averaged down to this size."""
        image = nibabel.load(path)
        shape = np.array(image.shape) // size
        whole = image.get_fdata()[tuple(slice(count * size) for count in shape)]
        coarse = whole.reshape(shape[0], size, shape[1], size, shape[2], size).mean(axis=(1, 3, 5)) / whole.max()
        to_fine = from_matvec(size * np.eye(3), np.full(3, (size - 1) / 2))
        return cls(np.where(coarse > BACKGROUND, coarse, 0), image.affine @ to_fine)

    def usual(self, age: float) -> Floats:
        """The mean volume at an age, which is given in standard deviations."""
        return self.template * (1 - ATROPHY * age)

    def volume(self, age: float, random: np.random.Generator) -> Floats:
        field = self._field(random) / self._field_sd
        return (self.usual(age) + self.template * VARIATION * field).astype(np.float32)

    def true_map(self, effect: str) -> Floats:
        """Scaled so that its product with a volume has the standard deviation OF_IMAGE, at a given age."""
        theta = blobs(effect, self.template.shape, self.affine)
        on_noise = gaussian_filter(theta * self.template, self._width) * VARIATION / self._field_sd
        return theta * OF_IMAGE / np.linalg.norm(on_noise)

    def _field(self, random: np.random.Generator) -> Floats:
        return gaussian_filter(random.standard_normal(self.template.shape, np.float32), self._width)

    @property
    def _width(self) -> float:
        return NOISE_SD / abs(self.affine[0, 0])

    @cached_property
    def _field_sd(self) -> float:
        return float(self._field(np.random.default_rng(0)).std())


def blobs(effect: str, shape: tuple[int, ...], affine: Floats) -> Floats:
    """On any grid, with a height of 1."""
    places = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    squares = {centre: np.sum((places - centre) ** 2, axis=-1) for centre in EFFECTS[effect]}
    each = [sign * np.exp(-squares[centre] / (2 * BLOB_SD**2)) for centre, sign in EFFECTS[effect].items()]
    return np.sum(each, axis=0)


def dice(found: nibabel.Nifti1Image, effect: str, brains: Brains) -> float:
    """The overlap of the planted region, where it has grey matter, with as many of a map's strongest voxels."""
    theta = found.get_fdata()
    grey = affine_transform(
        brains.template, np.linalg.inv(brains.affine) @ found.affine, output_shape=theta.shape, order=1
    )
    planted = ((np.abs(blobs(effect, theta.shape, found.affine)) > 1 / 3) & (grey > BACKGROUND)).ravel()
    strongest = np.argsort(-np.abs(theta).ravel())[: planted.sum()]
    return float(planted[strongest].mean())


def outcomes(mean: Array, random: np.random.Generator) -> Outcomes:
    """Log time is normal about this mean, and about half of the subjects are censored."""
    logged = mean - mean.mean() + random.normal(0, OF_ERROR, len(mean))
    limit = random.normal(0, 1, len(mean))
    return Outcomes(np.exp(np.minimum(logged, limit)), logged <= limit)
