"""What all studies share: replications spread over ranks, and the tables made from them."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mpisurv.job import progress
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint, Codec
from mpisurv.parallel.comm import Comm
from mpisurv.report import layout
from mpisurv.report.figures import Figures
from mpisurv.report.formats import as_columns, write_csv
from mpisurv.report.layout import Block
from mpisurv.report.numbers import number
from mpisurv.report.report import Files, Report

Record = dict[str, Any]
RECORDS = Codec[list[Record]](lambda found: json.dumps(found, default=lambda value: value.item()).encode(), json.loads)


@dataclass(frozen=True)
class StudyPlan:
    comm: Comm
    seed: int
    quick: bool  # a few small replications, to see that a study runs
    replications: int | None = None  # in place of the study's own number
    checkpoint: Checkpoint = NO_CHECKPOINT
    part: tuple[int, int] = (0, 1)  # this job's place, from 0, among those that share the study
    _turns: Iterator[int] = field(default_factory=itertools.count)

    def replicate(self, name: str, usual: int, run: Callable[[np.random.Generator], Iterable[Record]]) -> list[Record]:
        """The records of this part's replications, in order. Collective.

        A replication runs whole on one rank, and is seeded by its number, so ranks and parts do not matter.
        """
        comm = self.comm
        place, parts = self.part
        count = self.replications or (min(3, usual) if self.quick else usual)
        wanted = [index for index in range(count) if next(self._turns) % parts == place]

        def replication(index: int) -> list[Record]:
            with progress.watched(progress.Monitor()):  # the bar counts replications, not their passes
                found = run(np.random.default_rng([self.seed, index, *name.encode()]))
                return RECORDS.decode(RECORDS.encode([{"replication": index + 1, **record} for record in found]))

        mine = {}
        with progress.stage(name):
            for turn, index in list(enumerate(wanted))[comm.rank :: comm.size]:
                mine[index] = self.checkpoint.unit(f"{name} {index}", partial(replication, index), RECORDS)
                progress.advance(min(turn + comm.size, len(wanted)), len(wanted))
            done = {index: found for some in comm.collect(mine) for index, found in some.items()}
        return [record for index in wanted for record in done[index]]


@dataclass(frozen=True)
class StudyTable:
    name: str
    caption: str
    lines: list[Record]


@dataclass(frozen=True)
class StudyFindings:
    title: str
    tables: list[StudyTable]
    figures: Figures = field(default_factory=dict)


def grouped(found: Sequence[Record], *keys: str) -> dict[tuple[Any, ...], list[Record]]:
    groups = defaultdict(list)
    for record in found:
        groups[tuple(record[key] for key in keys)].append(record)
    return groups


def summarised(
    found: Sequence[Record], keys: Sequence[str], **columns: tuple[Callable[[Any], Any], str]
) -> list[Record]:
    """One line for each combination of the keys. A column is a statistic of one field, such as (np.mean, "mse")."""
    return [
        dict(zip(keys, values, strict=True))
        | {
            name: float(statistic([record[source] for record in group]))
            for name, (statistic, source) in columns.items()
        }
        for values, group in grouped(found, *keys).items()
    ]


def widened(lines: Sequence[Record], keys: Sequence[str], across: str, value: str) -> list[Record]:
    """One line for each combination of the keys, with a column for each value of `across`."""
    return [
        dict(zip(keys, values, strict=True)) | {str(line[across]): line[value] for line in group}
        for values, group in grouped(lines, *keys).items()
    ]


def study_report(study: str, findings: StudyFindings, plan: StudyPlan) -> Report:
    def cell(value: Any) -> str:
        return number(value, 3) if isinstance(value, float) else str(value)

    def shown(each: StudyTable) -> Block:
        columns = as_columns(each.lines)
        left = [at for at, values in enumerate(columns.values()) if isinstance(values[0], str)]
        lines = ([cell(value) for value in line] for line in zip(*columns.values(), strict=True))
        return layout.lines(layout.heading(each.caption), layout.table(list(columns), lines, left))

    warnings = []
    if plan.quick:
        warnings.append("This was a --quick run. It shows that the study works, and its numbers mean little.")
    figures = {f"figure-{name}.png": draw for name, draw in findings.figures.items()}
    files: Files = {
        f"table-{each.name}.csv": partial(write_csv, batches=[as_columns(each.lines)]) for each in findings.tables
    }
    document = {
        "study": study,
        "seed": plan.seed,
        "ranks": plan.comm.size,
        "tables": {each.name: each.lines for each in findings.tables},
    }
    alerts = (layout.alert(layout.paragraph(warning)) for warning in warnings)
    blocks = (layout.line(findings.title, "h1"), *map(shown, findings.tables), *alerts)
    return Report(blocks, document, warnings, files, figures)
