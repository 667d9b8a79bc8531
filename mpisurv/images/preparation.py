"""From a subject's voxels to the matrix or the small volume that is stored."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout
from mpisurv.errors import InputError
from mpisurv.images.reduction import AxisWeights, Box, reduced
from mpisurv.images.sources import Voxels
from mpisurv.wording import offered, option

FWHM_PER_SD = 2 * np.sqrt(2 * np.log(2))
ROUNDING = 1e-12  # a spread below this share of an image's mean is none


@dataclass(frozen=True)
class _Averaging:
    """How each stored voxel is made from a block of the source's."""

    weights: list[AxisWeights]  # F: blur, crop and average
    # With a mask m, a block's mean is F(m x) / F(m). It is stored times the share of the block that is inside, so that
    # each voxel inside counts the same, and a block that barely touches the mask is not one voxel's noise.
    inside_weight: Floats | None = None  # F(m)
    inside_share: Floats | None = None


class Preparer:
    def __init__(self, layout: ImageLayout) -> None:
        self._layout = layout
        self._steps = layout.preparation
        self._axis = None if self._steps.axis is None else int(self._steps.axis)
        mask = layout.mask()
        if mask is not None and layout.affine is not None:
            mask = np.asfortranarray(mask)  # as NIfTI images lie in memory
        self._outside = None if mask is None else ~mask
        self._averaging_at = cache(self._averaging)

    def prepared(self, voxels: Voxels, whose: str) -> Floats:
        steps = self._steps
        layout = self._layout
        is_own_slice = steps.slice == "each-brightest"
        averaging = self._averaging_at(int(np.argmax(self.slice_totals(voxels))) if is_own_slice else layout.place)

        def values_in(box: Box) -> Floats:
            values = voxels[box]
            if steps.clip and layout.is_volume:  # or a spike would be spread over its block first
                values.clip(steps.clip[0], steps.clip[1], out=values)
            return self._masked(values, box)

        with np.errstate(all="ignore"):
            image = reduced(values_in, averaging.weights, voxels.raw).reshape(layout.shape)
            if not np.isfinite(image).all():
                raise InputError(f"The image of {whose} has missing or infinite values{self._remedy_for_gaps()}")
            if averaging.inside_weight is not None:
                image = image / averaging.inside_weight
            if steps.clip and not layout.is_volume:
                image = image.clip(steps.clip[0], steps.clip[1])
            image = _scaled(image, steps.scale, averaging.inside_share)
            if averaging.inside_share is not None:
                image = np.where(averaging.inside_share > 0, averaging.inside_share * image, 0)
        if not np.isfinite(image).all():
            raise InputError(
                f"{option('image_scale')} {steps.scale} cannot be applied to {whose}, whose image is blank or negative."
            )
        return image

    def slice_totals(self, voxels: Voxels) -> Floats:
        """Of the values that are known, and inside any mask."""

        def values_in(box: Box) -> Floats:
            values = self._masked(voxels[box], box)
            return np.where(np.isnan(values), 0, values)

        weights = [
            AxisWeights(slice(0, size), None if axis == self._axis else np.ones((1, size)))
            for axis, size in enumerate(voxels.raw.shape)
        ]
        with np.errstate(all="ignore"):
            return reduced(values_in, weights, voxels.raw).ravel()

    def _masked(self, values: Floats, box: Box) -> Floats:
        if self._outside is not None:
            np.copyto(values, 0, where=self._outside[box])
        return values

    def _averaging(self, index: int) -> _Averaging:
        """`index` is that of any slice."""
        weights = self._weights(index, self._steps.smooth or 0)
        outside = self._outside
        if outside is None:
            return _Averaging(weights)
        inside_weight, inside_share = (
            reduced(lambda box: 1.0 - outside[box], each, outside).reshape(self._layout.shape)
            for each in (weights, self._weights(index, 0))
        )
        if not inside_share.any():
            part = "the part that is kept" if self._axis is None else f"what is kept of slice {index}"
            raise InputError(f"The mask has no voxel in {part}. Choose another {option('slice')} or {option('crop')}.")
        return _Averaging(weights, np.where(inside_share > 0, inside_weight, np.inf), inside_share)

    def _weights(self, index: int, smooth: float) -> list[AxisWeights]:
        grid = self._layout.source_grid
        kept = [slice(*edges) for edges in self._layout.kept_edges()]
        sizes = list(self._layout.shape)
        if self._axis is not None:
            kept.insert(self._axis, slice(index, index + 1))
            sizes.insert(self._axis, 1)
        widths = smooth / FWHM_PER_SD / grid.voxel_sizes
        return list(map(AxisWeights.of, grid.shape, kept, sizes, widths))

    def _remedy_for_gaps(self) -> str:
        if self._outside is not None:
            return " inside the mask. Fill them in first, or fit with a mask that leaves them out."
        masking = f", or fit with a {option('mask')} that leaves them out" if offered("mask") else ""
        return f". Fill them in first, as with zeros{masking}."


def _scaled(image: Floats, scale: str, weights: Floats | None) -> Floats:
    """What cannot be scaled comes out as NaN or infinite."""
    if scale == "none":
        return image
    if scale == "log1p":
        return np.log1p(image)
    mean = float(np.average(image, weights=weights))
    if scale == "mean":
        return image / max(mean, 0.0)
    spread = np.sqrt(np.average((image - mean) ** 2, weights=weights))
    return (image - mean) / (spread if spread > ROUNDING * abs(mean) else 0.0)
