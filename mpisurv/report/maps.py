"""Figures of a map: a matrix as a heat map, and a volume as three views through each peak."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.image_options import ANATOMICAL_AXES
from mpisurv.design.images import ImageLayout
from mpisurv.report.figures import Drawing, figure
from mpisurv.report.images import coordinate, slice_note, voxel_sizes
from mpisurv.trace.peaks import Peak
from mpisurv.trace.regression import TraceFit

ENDS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
MOST_DRAWN = 3  # peaks
# Over a grey image, so it fades out towards zero: red and then yellow for sooner, blue and then cyan for later.
OVERLAY = (
    (0.0, "#FFE94D"),
    (0.2, "#F5500F"),
    (0.33, "#D61E0FC0"),
    (0.45, "#D61E0F00"),
    (0.55, "#1450E600"),
    (0.67, "#1450E6C0"),
    (0.8, "#0A82FF"),
    (1.0, "#8CFFFF"),
)


@dataclass(frozen=True)
class Ruler:
    """One axis of the stored array, as it is marked on the page."""

    axis: int
    count: int  # of its voxels
    first: float  # the mark at the centre of voxel 0
    step: float  # from one voxel's mark to the next's
    voxel_size: float  # in a unit that all axes share
    world: int | None = None  # the world's axis that it runs along. Then the marks are in mm.

    def at(self, index: float) -> float:
        return self.first + self.step * index

    @property
    def edges(self) -> tuple[float, float]:
        return self.at(-0.5), self.at(self.count - 0.5)

    @property
    def length(self) -> float:
        return self.count * self.voxel_size


def rulers(layout: ImageLayout, voxel: Sequence[int]) -> list[Ruler]:
    """In the order of x, y and z if those are known. On a tilted grid, the marks hold on the lines through `voxel`."""
    counts = list(layout.shape)
    if layout.preparation.axis is not None:
        counts.insert(int(layout.preparation.axis), 1)
    sizes = voxel_sizes(layout)
    if not layout.is_oriented:  # then the marks are the source's indices
        widths = np.divide(layout.source_shape or layout.shape, counts)
        return [Ruler(axis, counts[axis], (widths[axis] - 1) / 2, widths[axis], sizes[axis]) for axis in range(3)]
    to_world = layout.to_world()
    # Give each of the world's axes the stored one that is most nearly parallel to it.
    cosines = np.abs(to_world[:3, :3]) / sizes
    axes = max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum())
    place = to_world @ [*voxel, 1]
    found = []
    for world, axis in enumerate(axes):
        step = to_world[world, axis]
        found.append(Ruler(axis, counts[axis], place[world] - step * voxel[axis], step, sizes[axis], world))
    return found


def draw_matrix(result: TraceFit, layout: ImageLayout, overlay: bool) -> Drawing:
    """A slice that faces a known way is drawn in mm, with the subject's left on the left."""
    theta = result.theta
    background = result.mean_image
    sliced = int(layout.preparation.axis or 0)
    placing: dict[str, Any] = {}
    if layout.is_oriented:
        middle = np.insert(np.array(layout.shape) // 2, sliced, 0).tolist()
        across, up = (ruler for ruler in rulers(layout, middle) if ruler.axis != sliced)
        theta = _upright(theta, across, up)
        background = _upright(background, across, up)
        placing = _placing(across, up)
        proportion = up.length / across.length
    else:
        height, width = np.delete(voxel_sizes(layout), sliced) if layout.affine else (1, 1)
        proportion = theta.shape[0] * height / (theta.shape[1] * width)
    limit = np.abs(theta).max() or 1.0
    title = ["Effect of each pixel on log time" + (", over the mean image" if overlay else "")]
    title += textwrap.wrap(slice_note(layout), 64)
    with figure(
        "\n".join([*title, *_cautions(result)]),
        "A brighter pixel goes with a sooner event where the map is red, and a later one where it is blue.",
        height=1.4 + 0.2 * len(title) + 5 * np.clip(proportion, 0.35, 1.2),
    ) as (drawing, axes):
        axes.grid(visible=False)
        axes.set_box_aspect(np.clip(proportion, 0.1, 10))
        if overlay:
            axes.imshow(background, cmap="gray", aspect="auto", **placing)
        opacity = np.minimum(1.5 * np.abs(theta) / limit, 0.9) if overlay else None
        image = axes.imshow(
            theta, "RdBu", vmin=-limit, vmax=limit, alpha=opacity, aspect="auto", interpolation="nearest", **placing
        )
        drawing.colorbar(image, label="Red: brighter means sooner. Blue: later.", shrink=0.9)
        if layout.is_oriented:
            _rising(axes, across, up)
            axes.set(xlabel=_long_label(across), ylabel=_long_label(up))
        else:
            axes.set(xlabel="Column", ylabel="Row")
    return drawing


def draw_volume(result: TraceFit, layout: ImageLayout, peaks: Sequence[Peak]) -> Drawing:
    """A row of three views for each leading peak or, if the map is zero, through the middle."""
    voxels = [peak.voxel for peak in peaks[:MOST_DRAWN]] or [tuple(count // 2 for count in layout.shape)]
    first, second, third = (ruler.length for ruler in rulers(layout, voxels[0]))
    # All views have one height, but for those of a thin slab, which would crowd out the other.
    widths = np.clip([second / third, first / third, first / second], 0.6, 1.5)
    row_height = min(7.0 / widths.sum(), 3.0) + 0.72
    title = ["Effect of each voxel on log time, over the mean image" if peaks else "The mean image. The map is zero."]
    title += _cautions(result)
    with figure(
        "\n".join(title),
        _volume_caption(layout, bool(peaks)),
        height=0.3 * len(title) + row_height * len(voxels) + (0.6 if peaks else 0.1),
        width=9,
        panels=(len(voxels), 3),
        widths=widths.tolist(),
    ) as (drawing, panels):
        for number, (row, voxel) in enumerate(zip(np.reshape(panels, (-1, 3)), voxels, strict=True), 1):
            marks = rulers(layout, voxel)
            for axes, cut in zip(row, marks, strict=True):
                across, up = (ruler for ruler in marks if ruler is not cut)
                axes.set_box_aspect(np.clip(up.length / across.length, 0.25, 4))
                image = _draw_view(axes, result, voxel[cut.axis], cut, across, up)
                if peaks:
                    _draw_crosshairs(axes, across.at(voxel[across.axis]), up.at(voxel[up.axis]))
            if peaks:
                _name_row(row[0], f"Peak {number}")
        if peaks:
            label = "A brighter voxel goes with a sooner event (red to yellow) or a later one (blue)"
            bar = drawing.colorbar(image, ax=panels, location="bottom", label=label, shrink=0.6, aspect=40, pad=0.03)
            bar.ax.set_facecolor("#999999")
            bar.ax.grid(visible=False)
    return drawing


def _draw_view(axes: Any, result: TraceFit, index: int, cut: Ruler, across: Ruler, up: Ruler) -> Any:
    """The plane at `index` along `cut`. Returns the map's image."""
    from matplotlib.colors import LinearSegmentedColormap

    def draw(volume: Floats, **style: Any) -> Any:
        plane = _upright(np.moveaxis(volume, cut.axis, 0)[index], across, up)
        return axes.imshow(plane, aspect="auto", **_placing(across, up), **style)

    darkest = result.mean_image.min()
    span = result.mean_image.max() - darkest or 1.0
    # Short of white, which would outshine the map.
    draw(result.mean_image, cmap="gray", vmin=darkest, vmax=darkest + 1.25 * span, interpolation="bilinear")
    limit = np.abs(result.theta).max() or 1.0
    colours = LinearSegmentedColormap.from_list("overlay", OVERLAY)
    image = draw(result.theta, cmap=colours, vmin=-limit, vmax=limit, interpolation="nearest")
    _rising(axes, across, up)
    axes.grid(visible=False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10], integer=cut.world is None)
    where = coordinate(cut.at(index))
    if cut.world is None:
        axes.set_title(f"Index {where} of axis {cut.axis}", size=10)
    else:
        axes.set_title(f"{ANATOMICAL_AXES[cut.world].capitalize()}, {'xyz'[cut.world]} = {where} mm", size=10)
        _mark_ends(axes, across, up)
    axes.set_xlabel(_label(across), size=9, labelpad=2)
    axes.set_ylabel(_label(up), size=9, labelpad=0)
    return image


def _name_row(first: Any, name: str) -> None:
    """To the left of the first view's upright label."""
    beside = {"xy": (0, 0.5), "xycoords": first.yaxis.label, "xytext": (-6, 0), "textcoords": "offset points"}
    first.annotate(name, rotation=90, ha="right", va="center", weight="bold", **beside)


def _draw_crosshairs(axes: Any, across: float, up: float) -> None:
    """With a gap, so that they do not hide the peak."""
    style = {"color": "white", "linewidth": 0.6, "alpha": 0.85, "transform": axes.transAxes}
    x, y = axes.transLimits.transform((across, up))
    for start, end in ((0.075, x - 0.06), (x + 0.06, 0.925)):
        axes.plot([start, max(start, end)], [y, y], **style)
    for start, end in ((0.085, y - 0.06), (y + 0.06, 0.915)):
        axes.plot([x, x], [start, max(start, end)], **style)


def _mark_ends(axes: Any, across: Ruler, up: Ruler) -> None:
    from matplotlib.patheffects import withStroke

    ends = [*ENDS[across.world or 0], *ENDS[up.world or 0]]
    places = [(0.04, 0.5), (0.96, 0.5), (0.5, 0.04), (0.5, 0.955)]
    outline = [withStroke(linewidth=1.5, foreground="black")]  # for an image that is bright at its edge
    for end, place in zip(ends, places, strict=True):
        style = {"color": "white", "size": 9, "weight": "bold", "ha": "center", "va": "center", "path_effects": outline}
        axes.text(*place, end[0].upper(), transform=axes.transAxes, **style)


def _upright(plane: Floats, across: Ruler, up: Ruler) -> Floats:
    """With `up` as its rows."""
    return plane if up.axis < across.axis else plane.T


def _placing(across: Ruler, up: Ruler) -> dict[str, Any]:
    return {"origin": "lower", "extent": (*across.edges, *up.edges)}


def _rising(axes: Any, across: Ruler, up: Ruler) -> None:
    """Marks rise to the right and upwards, which mirrors an image whose file runs the other way."""
    axes.set(xlim=sorted(across.edges), ylim=sorted(up.edges))


def _label(ruler: Ruler) -> str:
    return f"Axis {ruler.axis}" if ruler.world is None else f"{'xyz'[ruler.world]} (mm)"


def _long_label(ruler: Ruler) -> str:
    world = ruler.world or 0
    return f"{'xyz'[world]} in mm, from {ENDS[world][0]} to {ENDS[world][1]}"


def _cautions(result: TraceFit) -> list[str]:
    cautions = [] if result.verdict.images_help else ["Not confirmed by held-out subjects: do not interpret"]
    return cautions if result.fit.model.converged else [*cautions, "NOT CONVERGED"]


def _volume_caption(layout: ImageLayout, has_peaks: bool) -> str:
    sentences = ["Three views through the middle."]
    if has_peaks:
        sentences = ["Three views through each of the strongest peaks. Effects below a tenth of the largest fade out."]
    if not layout.is_oriented:
        sentences.append("The images do not say which way they face, so the axes give their own indices, and no side.")
        return " ".join(sentences)
    sentences.append("The subject's left is on the left.")
    if (np.abs(layout.to_world()[:3, :3]) / voxel_sizes(layout)).max(axis=0).min() < 0.999:
        sentences.append("The images' grid is tilted, so coordinates are exact only along the crosshairs.")
    return " ".join(sentences)
