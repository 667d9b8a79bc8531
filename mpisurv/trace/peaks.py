"""The peaks of a volume's map, and how many of the folds' maps have them too."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from mpisurv.arrays import Floats
from mpisurv.design.images import ImageLayout

MOST_PEAKS = 10
STRONG_SHARE = 1 / 3  # of a map's strongest voxel; below that lie the streaks that a map of low rank leaves
MIDLINE_SLACK = 0.1  # of the field of view's width, by which x = 0 may be off its centre
STANDARD_SPACES = (3, 4)  # NIfTI's codes for Talairach and MNI, where x = 0 is the midline

Voxel = tuple[int, ...]


@dataclass(frozen=True)
class Peak:
    voxel: Voxel  # of the map
    source_voxel: tuple[float, ...]  # its centre, in the indices of the images as they were given
    millimetres: tuple[float, ...] | None  # x, y and z, if the images say which way they face
    side: str | None  # left, right or midline, if that is known
    effect: float
    folds_agreeing: int


def peaks(theta: Floats, fold_maps: Floats, layout: ImageLayout) -> list[Peak]:
    """Strongest first. Folds share most of their rows, so their agreement is no test."""
    to_world = layout.to_world()
    widths = np.divide(layout.source_shape or layout.shape, layout.shape)
    found = []
    for voxel in extrema(theta):
        millimetres = tuple((to_world @ [*voxel, 1])[:3].tolist()) if layout.is_oriented else None
        found.append(
            Peak(
                voxel,
                tuple(((np.array(voxel) + 0.5) * widths - 0.5).tolist()),
                millimetres,
                _side(millimetres[0], layout) if millimetres else None,
                float(theta[voxel]),
                sum(_is_strong_near(np.sign(theta[voxel]) * each, voxel) for each in fold_maps),
            )
        )
    return found


def extrema(theta: Floats) -> list[Voxel]:
    """The strong voxels that none of their 26 neighbours passes in their direction. Of equal neighbours, the first."""
    highest = (theta > 0) & (theta == maximum_filter(theta, 3))
    lowest = (theta < 0) & (-theta == maximum_filter(-theta, 3))
    size = np.abs(theta)
    candidates = (highest | lowest) & (size >= STRONG_SHARE * size.max())
    found: list[Voxel] = []
    for at in np.argwhere(candidates)[np.argsort(-size[candidates], kind="stable")]:
        voxel = tuple(at.tolist())
        if not any(theta[other] == theta[voxel] and np.abs(at - other).max() <= 1 for other in found):
            found.append(voxel)
        if len(found) == MOST_PEAKS:
            break
    return found


def _is_strong_near(signed_map: Floats, voxel: Voxel) -> bool:
    """Whether, within one voxel, it is positive and reaches STRONG_SHARE of its own greatest size."""
    near = signed_map[tuple(slice(max(at - 1, 0), at + 2) for at in voxel)].max()
    return bool(near > 0 and near >= STRONG_SHARE * np.abs(signed_map).max())


def _side(x: float, layout: ImageLayout) -> str | None:
    """The sign of x is a side only if x = 0 parts the hemispheres, which an origin in a corner does not."""
    to_x = layout.to_world()[0]
    centre = to_x @ [*(np.array(layout.shape) - 1) / 2, 1]
    width = np.abs(to_x[:3]) @ layout.shape
    if layout.space not in STANDARD_SPACES and abs(centre) > MIDLINE_SLACK * width:
        return None
    if abs(x) < 0.49 * np.abs(to_x[:3]).max():  # the voxel straddles it, by more than rounding
        return "midline"
    return "left" if x < 0 else "right"
