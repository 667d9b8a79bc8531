"""Matching a table's rows to their images."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mpisurv.arrays import Array, Floats
from mpisurv.design.images import ImageLayout, ImageOptions
from mpisurv.errors import InputError, counted, listed
from mpisurv.images.preparation import plan_layout, prepared, require_layout
from mpisurv.images.sources import open_images, require_few_pixels


class Pictures:
    def __init__(self, options: ImageOptions, id_column: str | None, fitted: ImageLayout | None) -> None:
        """`fitted` is the layout of a model that will read them."""
        if not id_column:
            raise InputError("Images are joined to rows by identifier, so give --id.")
        self._source, self._steps, self._fitted = open_images(options, id_column), options.preparation, fitted
        self.subjects = self._source.positions.keys()
        if not fitted:
            require_few_pixels(self._source, self._steps)

    def joined(self, rows: Sequence[tuple[str, bool]], table: str) -> tuple[ImageLayout, list[str]]:
        """The layout, and any note. `rows` has each row's subject, and whether the row is kept."""
        kept = [subject for subject, is_kept in rows if is_kept]
        if lacking := [subject for subject in kept if subject not in self.subjects]:
            raise InputError(
                f"{self._source.name} has no image for {counted(len(lacking), 'subject')}: {listed(lacking)}. Its "
                f"identifiers are such as {listed(list(self.subjects)[:3])}, and must match as text, zeros and all. "
                "Or give --drop-missing to leave those rows out."
            )
        if repeated := sorted(subject for subject, count in Counter(kept).items() if count > 1):
            raise InputError(f"{table} has more than one row for {listed(repeated)}. Keep one for each image.")
        spare = sorted(self.subjects - {subject for subject, _ in rows})
        notes = [f"The table has no row for {counted(len(spare), 'image')}: {listed(spare)}."] if spare else []
        if self._fitted:
            require_layout(self._source, kept, self._fitted)
        return self._fitted or plan_layout(self._source, kept, self._steps), notes

    def prepared(self, ids: Array, layout: ImageLayout) -> Floats:
        return np.array([prepared(self._source, subject.decode(), layout) for subject in ids])
