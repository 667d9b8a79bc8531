"""A rank's rows: outcomes in memory, and covariates as tiles that can be read again and again."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise
from typing import Any, Protocol, Self

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.expansion import Expansion
from mpisurv.data.partition import even_split
from mpisurv.data.rows import ArrayRows, ChosenRows, Rows
from mpisurv.design.images import ImageLayout
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Design, Term
from mpisurv.errors import bad_rows
from mpisurv.job import progress
from mpisurv.kernels import tiles as kernels
from mpisurv.parallel.comm import SERIAL, Comm

FEWEST_SETS = 50  # strata, for them to be matched sets
SET_SIZE = 20  # the most subjects that those have on average


class Products(Protocol):
    """Of a tile's columns with a vector, given the stored tile."""

    def multiply(self, x: Floats, centre: Floats, slopes: Floats, out: Floats) -> None: ...
    def add_weighted_rows(self, x: Floats, centre: Floats, values: Floats, total: Floats) -> None: ...


@dataclass(frozen=True)
class Part:
    """What one rank holds of one block."""

    block: int
    rows: Rows
    file: str | None = None  # when there are several
    site: str | None = None  # as its table has it

    @property
    def name(self) -> str:
        return f"site {self.site or self.file}" if self.file else f"block {self.block + 1}"


@dataclass(frozen=True)
class Grouping:
    """The rows in named groups, such as sites."""

    name: str
    labels: list[str]
    membership: Ints  # each of this rank's rows' position among the labels


@dataclass(frozen=True)
class Sample:
    """The data as a whole. The same on every rank."""

    rows: int
    events: int  # with counts, those of all the subjects
    ranks: int
    blocks: int
    sites: bool = False  # whether the blocks are files
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the table, by reason
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # doubts about the data, which every report on them repeats
    counted: int | None = None  # the sum of any counts
    mean_weight: float = 1.0  # as they were given. Those of the outcomes have been divided by it.
    units: int | None = None  # the clusters, or else the rows, if the errors are robust
    survey_strata: int = 0
    implied_cluster: str | None = None  # the identifier or the matched sets, if they stand in for a cluster
    on_units: tuple[str, ...] = ()  # those of the notes and warnings that hold only for robust errors
    competing: dict[str, int] = field(default_factory=dict)  # the subjects with each of the schema's causes

    @property
    def subjects(self) -> int:
        return self.rows if self.counted is None else self.counted

    @property
    def censored(self) -> int:
        return self.subjects - self.events - sum(self.competing.values())

    def without_robust_remarks(self) -> Self:
        notes = tuple(note for note in self.notes if note not in self.on_units)
        warnings = tuple(warning for warning in self.warnings if warning not in self.on_units)
        return replace(self, notes=notes, warnings=warnings, on_units=())


@dataclass(frozen=True)
class Blocks:
    """One rank's share of the data. Per-row arrays run through its parts in order."""

    comm: Comm
    schema: Schema
    sample: Sample
    parts: Sequence[Part]
    outcomes: Outcomes
    strata: Ints | None = None  # each row's position in the schema's strata or, if there are `many_strata`, its key
    offset: Floats | None = None  # of each row's linear predictor
    expansion: Expansion | None = None  # if the schema's columns are built from the stored ones
    sites: Grouping | None = None  # of rows with images, whose scanners may differ

    @classmethod
    def from_arrays(
        cls,
        x: Floats,
        outcomes: Outcomes,
        comm: Comm = SERIAL,
        schema: Schema | None = None,
        images: Floats | None = None,
    ) -> Self:
        """Each rank's rows as one block. Collective."""
        schema = schema or Schema(tuple(Term(f"x{j + 1}") for j in range(x.shape[1])))
        if images is not None:
            schema = replace(schema, image=ImageLayout(images.shape[1:]))
        part = Part(comm.rank, ArrayRows(x, first=int(comm.before(len(x), "sum")) + 1, pictures=images))
        return cls(comm, schema, Sample(0, 0, comm.size, comm.size), [part], outcomes)._recounted()

    @classmethod
    def in_blocks(cls, x: Floats, outcomes: Outcomes, count: int, schema: Schema | None = None) -> Self:
        """Rows on one process, cut into `count` blocks."""
        whole = cls.from_arrays(x, outcomes, schema=schema)
        edges = list(accumulate(even_split(len(x), count), initial=0))
        parts = [
            Part(block, ArrayRows(x[start:stop], start + 1)) for block, (start, stop) in enumerate(pairwise(edges))
        ]
        return replace(whole, parts=parts, sample=replace(whole.sample, blocks=count))

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def is_matched(self) -> bool:
        """Whether the strata are matched sets: so many and so small that each is one draw, and no population."""
        count = len(self.schema.strata or ())
        is_fine = count >= FEWEST_SETS and self.sample.subjects <= SET_SIZE * count
        return self.strata is not None and (self.schema.many_strata or is_fine)

    def is_case_control(self) -> bool:
        """Whether they are matched sets in which every row has the same time. Collective."""
        return self.is_matched and len(set(self.comm.extent(self.outcomes.time))) == 1

    def lacks_baselines(self) -> bool:
        """Whether no stratum has a curve worth scoring, so that each is held out whole. Collective."""
        return self.is_matched and (self.schema.many_strata or self.is_case_control())

    def noted(self, *notes: str) -> Self:
        return replace(self, sample=replace(self.sample, notes=(*self.sample.notes, *notes)))

    def warned(self, *warnings: str) -> Self:
        return replace(self, sample=replace(self.sample, warnings=(*self.sample.warnings, *warnings)))

    def with_options(self, **changes: Any) -> Self:
        return replace(self, schema=replace(self.schema, options=replace(self.schema.options, **changes)))

    def with_outcomes(self, outcomes: Outcomes) -> Self:
        """Entry at time zero for all is no late entry. Collective."""
        if outcomes.entry is not None and not self.comm.any(outcomes.entry.any()):
            outcomes = replace(outcomes, entry=None)
        return replace(self, outcomes=outcomes)._recounted()

    def logged(self) -> Outcomes:
        """What a model of log time fits: the outcomes on that scale, less any offset."""
        return self.outcomes.logged() if self.offset is None else self.outcomes.logged().minus(self.offset)

    def spans(self) -> Iterator[tuple[Part, slice]]:
        """Each part, and where it lies in the per-row arrays."""
        start = 0
        for part in self.parts:
            yield part, slice(start, start + len(part.rows))
            start += len(part.rows)

    def tiles(self, only: Part | None = None) -> Iterator[tuple[slice, Floats]]:
        """One pass over x: each tile, and where it lies in the per-row arrays."""
        for rows, x in self.stored_tiles(only):
            yield rows, self.expansion.apply(x) if self.expansion else x

    def stored_tiles(self, only: Part | None = None) -> Iterator[tuple[slice, Floats]]:
        """The same before any expansion, for a pass that needs only their `products`."""
        for part, span in self.spans():
            if only is None or part is only:
                start = span.start
                for tile in self._in_pieces(part.rows.tiles()):
                    yield slice(start, start + len(tile)), tile
                    start += len(tile)
                    progress.advance(start, len(self))

    @property
    def products(self) -> Products:
        return self.expansion or kernels

    @property
    def is_float32(self) -> bool:
        """Whether a copy of this rank's x needs no more."""
        return not self.expansion and all(part.rows.is_float32 for part in self.parts)

    @property
    def stored(self) -> Self:
        """The same rows before any expansion."""
        return replace(self, schema=self.schema.stored, expansion=None)

    def expanded(self, design: Design) -> Self:
        """The same rows in the design's terms, once they have passed `require_defined`."""
        schema = self.schema.designed(design)
        expansion = None if schema.columns == self.schema.columns else Expansion(design)
        return replace(self, schema=schema, expansion=expansion)

    def matrix(self) -> Floats:
        """All of this rank's x at once."""
        x = np.empty((len(self), len(self.schema.columns)))
        for rows, tile in self.tiles():
            x[rows] = tile
        return x

    def select(self, chosen: Bools) -> Self:
        """The chosen rows alone, each in the block and on the rank where it was. Collective."""
        parts = [replace(part, rows=ChosenRows(part.rows, chosen[span])) for part, span in self.spans()]
        offset = None if self.offset is None else self.offset[chosen]
        strata = None if self.strata is None else self.strata[chosen]
        sites = self.sites and replace(self.sites, membership=self.sites.membership[chosen])
        outcomes = self.outcomes[chosen]
        selected = replace(self, parts=parts, outcomes=outcomes, strata=strata, offset=offset, sites=sites)._recounted()
        if strata is None or self.schema.strata is None:
            return selected
        # Drop the strata that are left with no rows, and number the rest afresh.
        present = self.comm.sum(np.bincount(strata, minlength=len(self.schema.strata))) > 0
        schema = replace(self.schema, strata=tuple(compress(self.schema.strata, present)))
        return replace(selected, schema=schema, strata=(np.cumsum(present) - 1)[strata])

    def first(self, rows: int) -> Self:
        """The first so many of all ranks' rows. Collective."""
        if rows >= self.sample.rows:
            return self
        return self.select(np.arange(len(self)) + self.comm.before(len(self), "sum") < rows)

    def gathered(self) -> "Blocks":
        """All ranks' covariates and outcomes, on each, as the data of one process. Collective."""
        gather = self.comm.concatenate
        strata, offset = (None if column is None else gather(column) for column in (self.strata, self.offset))
        whole = Blocks.from_arrays(gather(self.matrix()), self.outcomes.moved(gather), schema=self.schema)
        sites = self.sites and replace(self.sites, membership=gather(self.sites.membership))
        return replace(whole, strata=strata, offset=offset, sites=sites)

    def every(self, stride: int) -> Bools:
        """An evenly spaced sample. No pattern in the file can starve it of events. Collective."""
        chosen = np.zeros(len(self), bool)
        for kind in (self.outcomes.event, ~self.outcomes.event):
            rows = np.flatnonzero(kind)
            earlier = int(self.comm.before(len(rows), "sum"))
            chosen[rows[-earlier % stride :: stride]] = True
        return chosen

    def longest_time(self) -> float:
        """Collective."""
        return self.comm.extent(self.outcomes.time)[1]

    def team(self) -> AbstractContextManager[Comm]:
        """The ranks that share this rank's block: itself alone if it holds whole blocks. Collective."""
        return self.comm.team(self.parts[0].block if self.parts else self.sample.blocks)

    def ids(self) -> Array | None:
        """Of this rank's rows, if every row has one. Collective."""
        ids = [part.rows.ids() for part in self.parts]
        if self.comm.any(any(some is None for some in ids)):
            return None
        return np.concatenate([np.empty(0, object), *(some for some in ids if some is not None)])

    def labels(self) -> dict[str, Array]:
        """The columns that tell the user which of their rows is which. Collective."""
        numbers = np.concatenate([np.empty(0, np.int64), *(part.rows.numbers() for part in self.parts)])
        ids = self.ids()
        return {"row": numbers} if ids is None else {"row": numbers, "id": ids}

    def row_name(self, local_row: int) -> str:
        part, span = next((part, span) for part, span in self.spans() if local_row < span.stop)
        number = part.rows.numbers()[local_row - span.start]
        return f"row {number} ({part.file})" if part.file else f"row {number}"

    def find(self, marked: Bools) -> tuple[int, str]:
        """How many rows are marked on all ranks, and the name of the first. Collective."""
        count = self.comm.count(np.count_nonzero(marked))
        if not count:
            return 0, ""
        names = self.comm.collect(self.row_name(int(np.argmax(marked))) if marked.any() else None)
        return count, next(name for name in names if name)

    def refuse(self, bad: Bools, column: str, problem: str, remedy: str) -> None:
        """Raise, on every rank, if any row is bad. Collective."""
        count, first = self.find(bad)
        if count:
            raise bad_rows(column, problem, count, first, remedy)

    def _recounted(self) -> Self:
        """With the sample's counts made true of these outcomes. Collective."""
        outcomes = self.outcomes
        counts = [len(outcomes), outcomes.subjects(), outcomes.subjects(outcomes.event)]
        by_cause = outcomes.subjects_by_cause(self.schema.causes)
        rows, subjects, events, *others = map(int, self.comm.sum([*counts, *by_cause.values()]))
        counted = subjects if outcomes.is_counted else None
        competing = dict(zip(by_cause, others, strict=True))
        return replace(
            self, sample=replace(self.sample, rows=rows, events=events, counted=counted, competing=competing)
        )

    def _in_pieces(self, tiles: Iterator[Floats]) -> Iterator[Floats]:
        if self.expansion is None:
            return tiles
        step = self.expansion.tile_rows
        return (tile[start : start + step] for tile in tiles for start in range(0, len(tile), step))
