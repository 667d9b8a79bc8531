"""Matching a table's rows to their images, and sharing the work on those among the ranks."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats
from mpisurv.design.grids import VoxelGrid
from mpisurv.design.image_options import ImageOptions
from mpisurv.design.images import ImageLayout
from mpisurv.errors import InputError, counted, listed
from mpisurv.images.finding import require_one_kind_each
from mpisurv.images.masks import read_mask
from mpisurv.images.nifti import open_files
from mpisurv.images.planning import plan_layout, require_few_pixels
from mpisurv.images.preparation import Preparer
from mpisurv.images.sources import Voxels, explained
from mpisurv.images.stacks import open_stack
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm

BATCH_PIXELS = 250_000
BATCH_IMAGES = 1000


class Pictures:
    """All methods are collective."""

    def __init__(
        self,
        options: ImageOptions,
        id_column: str | None,
        fitted: ImageLayout | None,
        comm: Comm,
        opened_files: ExitStack,
    ) -> None:
        """`fitted` is the layout of a model that will read them."""
        if not id_column:
            raise InputError("Images are joined to rows by identifier, so name the column of those with --id.")
        with explained(options.source):
            self._source = open_stack(options, id_column, opened_files) if options.is_stack else open_files(options)
        self._steps = options.preparation
        self._fitted = fitted
        self._comm = comm
        self.identifiers = self._source.positions.keys()
        if self.identifiers and not fitted:  # before the table is read, which may take long
            require_few_pixels(self._source.image(next(iter(self.identifiers))).grid, self._steps)

    def joined(self, rows: Sequence[tuple[str, bool]], table: str) -> tuple[ImageLayout, list[str]]:
        """The layout, and any notes. `rows` has each row's subject, and whether the row is kept."""
        kept = [subject for subject, is_kept in rows if is_kept]
        self._require_one_each(kept, table)
        notes = self._spare_notes(subject for subject, _ in rows)
        if self._fitted:
            return self._fitted, notes + self._checked_grids(kept, self._fitted, "the model's")
        first = self._source.image(kept[0])
        if len(first.grid.shape) > 3 or 0 in first.grid.shape:
            raise InputError(
                f"The image of {kept[0]!r} has shape {first.grid.shape}. It must be one matrix or one volume."
            )
        layout = plan_layout(first.grid, self._steps)
        if first.unit != 1:
            notes.append(f"The images' headers are in {'metres' if first.unit > 1 else 'microns'}, and were put in mm.")
        notes += self._checked_grids(kept, layout, f"that of {kept[0]!r}")
        if self._steps.mask:
            layout = layout.with_mask(read_mask(self._steps.mask, first.grid))
        if layout.preparation.slice in ("brightest", "each-brightest"):
            layout = self._at_brightest(kept, layout)
        return layout, notes

    def prepared(self, subjects: Iterable[str], layout: ImageLayout) -> Iterator[list[tuple[str, Floats]]]:
        """This rank's share of them, in batches."""
        preparer = Preparer(layout)
        size = min(1 + BATCH_PIXELS // math.prod(layout.shape), BATCH_IMAGES)
        share = self._share(subjects)
        batch = []
        for done, subject in enumerate(share, 1):
            batch.append((subject, preparer.prepared(self._voxels(subject, layout), f"subject {subject!r}")))
            progress.advance(done, len(share))
            if len(batch) == size or done == len(share):
                yield batch
                batch = []

    def _share(self, subjects: Iterable[str]) -> list[str]:
        """This rank's, in the source's order, so that it passes once through a compressed stack."""
        ordered = sorted(subjects, key=self._source.positions.__getitem__)
        start, stop = (len(ordered) * rank // self._comm.size for rank in (self._comm.rank, self._comm.rank + 1))
        return ordered[start:stop]

    def _voxels(self, subject: str, layout: ImageLayout) -> Voxels:
        return self._source.voxels(subject, layout.source_grid)

    def _require_one_each(self, kept: Sequence[str], table: str) -> None:
        source = self._source
        if lacking := [subject for subject in kept if subject not in source.positions]:
            raise InputError(
                f"{source.name} has no image for {counted(len(lacking), 'subject')}: {listed(lacking)}. Its "
                f"identifiers are such as {listed(list(dict.fromkeys(source.subjects))[:3])}, and must match as text, "
                "zeros and all. Or give --drop-missing to leave those rows out."
            )
        require_one_kind_each(source.name, {subject: source.files[subject] for subject in kept if source.files})
        uses = Counter(source.positions[subject] for subject in kept)
        if repeated := sorted({subject for subject in kept if uses[source.positions[subject]] > 1}):
            raise InputError(f"{table} has more than one row for {listed(repeated)}. Keep one for each image.")

    def _spare_notes(self, named: Iterable[str]) -> list[str]:
        source = self._source
        with_row = {source.subjects[source.positions[subject]] for subject in named if subject in source.positions}
        spare = sorted(set(source.subjects) - with_row)
        return [f"The table has no row for {counted(len(spare), 'image')}: {listed(spare)}."] if spare else []

    def _checked_grids(self, kept: Sequence[str], layout: ImageLayout, whose: str) -> list[str]:
        """Refuse, by name, the images that no turn puts on the layout's grid. Returns a note on those that one does."""
        standard = layout.source_grid
        unlike: list[tuple[str, str]] = []
        turned = 0
        for subject in self._share(kept):
            image = self._source.image(subject)
            turn = image.grid.turn_to(standard)
            turned += bool(turn)
            if difference := _difference(image.grid.turned(turn), image.unit, layout):
                unlike.append((subject, difference))
        unlike = [each for share in self._comm.collect(unlike) for each in share]
        if unlike:
            difference = unlike[0][1]
            names = [subject for subject, own in unlike if own == difference]
            raise InputError(
                f"The images of {listed(names)} differ from {whose} in {difference}. "
                "Register and resample them to one grid first."
            )
        turned = self._comm.count(turned)
        return [f"Axes were flipped or swapped in {counted(turned, 'image')}, to {standard.facing}."] if turned else []

    def _at_brightest(self, kept: Sequence[str], layout: ImageLayout) -> ImageLayout:
        preparer = Preparer(layout)
        share = self._share(kept)
        totals = np.empty((len(share), layout.source_grid.shape[int(layout.preparation.axis or 0)]))
        for done, subject in enumerate(share):
            totals[done] = preparer.slice_totals(self._voxels(subject, layout))
            progress.advance(done + 1, len(share))
        totals = self._comm.concatenate(totals)  # subjects x slices
        if layout.preparation.slice == "each-brightest":
            return replace(layout, place=int(np.median(totals.argmax(axis=1))))
        place = int(np.argmax(totals.sum(axis=0)))  # of all subjects together, so that their pixels line up
        return replace(layout, preparation=replace(layout.preparation, slice=str(place)), place=place)


def _difference(grid: VoxelGrid, unit: float, layout: ImageLayout) -> str | None:
    """A layout of format version 1 may have its lengths in the files' own `unit`, and its smoothing too."""
    if unit != 1 and layout.format_version == 1 and not grid.scaled(1 / unit).difference(layout.source_grid):
        return None
    return grid.difference(layout.source_grid)
