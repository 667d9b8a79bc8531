"""A table in one or more files, end to end, and each rank's share of them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from mpisurv.data.loading import require_file
from mpisurv.data.partition import share_of
from mpisurv.design.names import find_column, folded_name
from mpisurv.design.options import FileOptions
from mpisurv.errors import InputError, listed
from mpisurv.job.inputs import Stamp
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.tables.column import Column
from mpisurv.tables.sources.batch import Batch, Origin, Source, batch_rows

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = (".xpt", ".sas7bdat", ".dta", ".sav")
TEXT_PARTS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
TRIAL_CELLS = 2000
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class TableFile(NamedTuple):
    """One part of a table."""

    path: Path
    constants: dict[str, str]  # the columns that its folders name, as in year=2020/


class TableFiles:
    def __init__(self, paths: Sequence[Path], options: FileOptions, expected: Collection[str], comm: Comm) -> None:
        """The `expected` column names tell a header from a title. Collective."""
        self._options = options
        self._expected = {folded_name(name) for name in expected}
        self._comm = comm
        self._opened: dict[int, Source] = {}
        self._parts = comm.broadcast([part for path in paths for part in parts_of(path)] if comm.is_root else [])
        self._stamps = {at: Stamp(path) for at, (path, _) in enumerate(self._parts)} if comm.is_root else {}
        self._sizes = comm.broadcast([stamp.size for stamp in self._stamps.values()])
        self.optional: Collection[str] = ()  # the columns that a later file may lack
        self.source = str(paths[0])
        every_name = comm.broadcast(self._names(0) if comm.is_root else [])
        self.names = list(filter(None, every_name))  # R and pandas leave row labels unnamed
        self.unnamed = [at for at, name in enumerate(every_name, 1) if not name]

    def first_rows(self, names: Sequence[str]) -> Batch | None:
        """A few, on this rank alone."""
        rows = max(2, min(batch_rows(len(names)), TRIAL_CELLS // max(len(names), 1)))
        return next(self._batches(0, names, {}, rows, SERIAL), None)

    def batches(self, names: Sequence[str], plain: Mapping[str, str]) -> Iterator[Batch]:
        """This rank's: of some whole files, or of one that it shares with a team. Collective."""
        share = [part for part, _ in share_of(self._comm.rank, self._comm.size, self._sizes)]
        self._stamps = {part: Stamp(self._parts[part].path) for part in share} | self._stamps
        with self._comm.team(share[0] if share else len(self._parts)) as team:
            suffixes = {self._parts[part].path.suffix.lower() for part in share}
            if not (team.is_root or suffixes.isdisjoint((*WORKBOOKS, *STATISTICAL))):  # these cannot be shared
                share = []
            batches = self._of_parts(share, names, plain, team)
            return chain(list(islice(batches, 1)), batches)  # the team is needed only before the first

    def _of_parts(
        self, share: Sequence[int], names: Sequence[str], plain: Mapping[str, str], team: Comm
    ) -> Iterator[Batch]:
        for part in share:
            yield from self._batches(part, names, plain, batch_rows(len(names)), team)
        for stamp in self._stamps.values():
            stamp.check()

    def _batches(
        self, part: int, names: Sequence[str], plain: Mapping[str, str], rows: int, team: Comm
    ) -> Iterator[Batch]:
        """Those of one file, with their cells by name."""
        path, constants = self._parts[part]
        source = self._source(part)
        own = {name: at for at, name in enumerate(self._names(part)) if name}
        if part and (extra := set(map(folded_name, own)) - set(map(folded_name, self.names))):
            raise InputError(f"{path} has columns that {self._parts[0].path} lacks: {listed(sorted(extra))}.")
        absent = {name for name in self.optional if part and folded_name(name) not in map(folded_name, own)}
        found = {name: find_column(name, own, str(path)) for name in names if name not in absent}
        positions = {own[each]: plain.get(name) for name, each in found.items() if own[each] < len(source.names)}
        origin = Origin(path, part, len(self._parts) == 1, source.header_lines)
        with self._stamps[part].unchanged():
            for batch in source.batches(positions, rows, team):
                self._stamps[part].check()
                zeros = np.zeros(batch.rows, np.int8)
                named = {own[name]: Column.coded(zeros, [text]) for name, text in constants.items()}
                stored = {**named, **batch.cells}
                cells = {name: stored[own[each]] for name, each in found.items()}
                yield replace(batch, cells=cells | {name: Column.coded(zeros, []) for name in absent}, origin=origin)

    def _names(self, part: int) -> list[str]:
        path, constants = self._parts[part]
        names = [unicodedata.normalize("NFC", name.strip()) for name in self._source(part).names]
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{path} has more than one column named {listed(repeated)}. Rename them.")
        return names + [name for name in constants if name not in names]

    def _source(self, part: int) -> Source:
        """Only the latest stays open."""
        if part not in self._opened:
            with self._stamps[part].unchanged():
                self._opened = {part: _opened(self._parts[part].path, self._options, self._expected)}
        return self._opened[part]


def parts_of(path: Path) -> list[TableFile]:
    """A folder stands for the Parquet or CSV files within it, with part-9 before part-10."""
    if not path.is_dir():
        require_file(path)
        return [TableFile(path, {})]
    inside = [file.relative_to(path) for file in path.rglob("*") if file.is_file()]
    shown = [file for file in inside if not any(name.startswith(("_", ".")) for name in file.parts)]
    parquet = [file for file in shown if file.name.lower().endswith(PARQUET)]
    text = [file for file in shown if file.name.lower().endswith(TEXT_PARTS)]
    if parquet and text:
        raise InputError(f"The folder {path} holds both Parquet and CSV files. Name those that you mean.")
    if not (parquet or text):
        raise InputError(f"The folder {path} holds no HDF5, Parquet or CSV files.")
    files = sorted(parquet or text, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))
    return [TableFile(path / file, _partition(file)) for file in files]


def _partition(file: Path) -> dict[str, str]:
    pairs = [name.split("=", 1) for name in file.parent.parts if "=" in name]
    return {unquote(name): "" if value == NO_PARTITION else unquote(value) for name, value in pairs}


def _opened(path: Path, options: FileOptions, expected: Collection[str]) -> Source:
    """The format goes by the file's extension."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        from mpisurv.tables.sources.workbook import Workbook

        return Workbook(path, options.sheet, expected)
    if options.sheet:
        raise InputError(f"--sheet goes with a workbook, and {path} is not one.")
    if suffix in STATISTICAL:
        from mpisurv.tables.sources.statistical import Statistical

        return Statistical(path, options.encoding)
    if suffix in PARQUET:
        from mpisurv.tables.sources.parquet import Parquet

        return Parquet(path)
    from mpisurv.tables.sources.text import Text

    return Text(path, options.encoding, expected)
