"""Tables in files, to HDF5. Each rank parses its share once, and keeps it on disk while the rules are applied."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile, gettempdir
from typing import NamedTuple
from urllib.parse import quote

import h5py
import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.data.designing import typed_products
from mpisurv.data.hdf5 import Header, open_file
from mpisurv.data.partition import block_sizes, share_of
from mpisurv.data.spellings import require_one_padding
from mpisurv.data.writing import RowWriter
from mpisurv.design.formula import parse
from mpisurv.design.image_options import ImageOptions
from mpisurv.design.images import ImageLayout
from mpisurv.design.names import list_items, names_subjects
from mpisurv.design.options import ROW_ROLES, Given, TableOptions
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term, require_few_unpenalised
from mpisurv.errors import InputError, writing
from mpisurv.images.joining import Pictures
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.tables import encoding
from mpisurv.tables.doubts import doubts, repeats
from mpisurv.tables.reading import Reader, tally_table
from mpisurv.tables.roles import Roles, assign_roles
from mpisurv.tables.rules import Plan, apply_rules
from mpisurv.tables.sources.files import TableFiles
from mpisurv.tables.spool import Spool
from mpisurv.tables.tally import KEPT, Tally

LONGEST_NAME = 240  # of a site, in its file's name


class FileRows(NamedTuple):
    """Some rows that lie together in one file."""

    site: int  # its position among the files
    start: int  # the first row there
    rows: dict[str, Array]  # by dataset


SubjectRow = tuple[str, int, int]  # a subject, its site's position, and its row there
Rounds = Iterator[list[FileRows]]  # this rank's pieces, a few at a time
Delivery = Callable[[Rounds], Iterable[FileRows]]  # from those that it has, those that it writes. Collective.


@dataclass(frozen=True)
class ReadTable:
    """A table that has passed the rules, with this rank's rows waiting to be stored."""

    comm: Comm
    roles: Roles
    plan: Plan
    spool: Spool
    mine: Tally
    text_bytes: Mapping[str, int]
    pictures: Pictures | None
    may_repeat: bool
    cased: frozenset[str]

    def header(self, site: str) -> Header:
        roles = self.roles
        plan = self.plan
        is_held = {
            "x": True,
            "row": True,
            "id": plan.schema.options.id,
            "time": roles.outcomes,
            "event": roles.outcomes,
            "entry": roles.given or (roles.outcomes and roles.options.entry),
            "cause": plan.schema.codes,
            "stratum": plan.schema.is_stratified,
            "survey_units": plan.census,
        }
        datasets = {name for name in is_held if is_held[name]} | {ROW_ROLES[role] for role in roles.options.row_roles}
        return Header(
            rows=plan.rows[site],
            schema=plan.schema,
            datasets=frozenset(datasets),
            left_out=dict(plan.left_out[site]),
            notes=tuple(plan.notes),
            site=Term(roles.site, (site,)) if roles.site else None,
            warnings=tuple(plan.warnings),
            may_repeat=self.may_repeat,
            cased=self.cased,
        )

    def x_type(self) -> str:
        """float32 if every measurement came so, and there are no images. That halves the file. Collective."""
        measured = {name for name in self.roles.covariates if name not in self.plan.levels}
        is_wider = self.comm.any(bool(measured & self.spool.not_float32))
        return "f4" if measured and not (is_wider or self.pictures) else "f8"

    def write(self, writers: Sequence[RowWriter], delivery: Delivery) -> None:
        """Each site has a writer. Collective."""
        places: list[SubjectRow] = []  # of this rank's rows, if they have images

        def store(rounds: Rounds) -> None:
            for piece in delivery(rounds):
                writers[piece.site].write(piece.start, piece.rows)

        with progress.stage("writing"):
            store(self._row_pieces(places))
            if self.pictures and self.plan.schema.image:
                with progress.stage("preparing images"):
                    store(_image_pieces(self.pictures, self.plan.schema.image, places, self.comm))

    def as_own_file(self, blocks: int | None) -> h5py.File:
        """An open file with no name, in which only the rows of this rank's blocks are filled in. Collective."""
        comm = self.comm
        header = self.header("")
        share = share_of(comm.rank, comm.size, block_sizes(header.rows, blocks, comm.size))
        edges = np.cumsum([0, *comm.collect(sum(len(span) for _, span in share))])
        x_type = self.x_type()
        with NamedTemporaryFile(prefix="mpisurv-", suffix=".h5") as scratch:
            writer = RowWriter.create(Path(scratch.name), header, x_type, self.text_bytes)
            self.write([writer], lambda rounds: _to_owners(rounds, edges, comm))
            return open_file(Path(scratch.name))

    def _row_pieces(self, places: list[SubjectRow]) -> Iterator[list[FileRows]]:
        """All but the images, whose `places` are noted instead. Collective, before the first."""
        roles = self.roles
        plan = self.plan
        first_row = 1 + int(self.comm.before(self.mine.count, "sum"))
        starts = self.comm.before([self.mine.fates[site, KEPT] for site in plan.rows], "sum").astype(np.int64)
        positions = {site: at for at, site in enumerate(plan.rows)}
        for kept in encoding.in_pieces(self.spool, plan):
            progress.advance(kept.rows[-1] + 1, self.mine.count)
            rows = {"x": encoding.matrix(kept, roles, plan), "row": first_row + kept.rows}
            rows |= encoding.vectors(kept, roles, plan)
            sites = kept.columns[roles.site].codes(positions) if roles.site else np.zeros(1, np.int64)
            for site in np.unique(sites).tolist():
                part = {name: rows[name][sites == site] for name in rows} if roles.site else rows
                start = int(starts[site])
                if self.pictures:
                    places += [(name.decode(), site, row) for row, name in enumerate(part["id"], start)]
                yield [FileRows(site, start, part)]
                starts[site] += len(part["row"])


def convert(
    tables: Sequence[Path],
    target: Path,
    options: TableOptions,
    comm: Comm,
    site: str | None = None,
    shuffle: int | None = None,
    images: ImageOptions | None = None,
) -> dict[str, Header]:
    """Write the file `target` or, with `site`, one file for each into that folder. Returns headers by name. Collective.

    Only the ranks on rank 0's host touch the target. Some network file systems lose writes from several hosts.
    """
    with comm.node() as node:
        is_near = node.broadcast(comm.is_root)
    far_ranks = np.flatnonzero(np.logical_not(comm.collect(is_near))).tolist()
    with read_table(tables, options, comm, target.parent if is_near else None, images, site=site) as table:
        for formula in options.formula:  # so that none is stored that its columns do not suit
            typed_products(formula, table.plan.schema)
        if column := table.roles.options.cluster:  # nor any clusters that a fit would refuse
            codes = [np.unique(kept.vectors["cluster"]) for kept in table.spool]
            require_one_padding(column, np.concatenate([np.empty(0, np.int64), *codes]), comm)
        headers = {target / _file_name(label) if site else target: table.header(label) for label in table.plan.rows}
        x_type = table.x_type()
        created = (RowWriter.create(path, header, x_type, table.text_bytes) for path, header in headers.items())
        writers = comm.broadcast(list(created) if comm.is_root else [])
        table.write(writers, lambda rounds: _to_near_ranks(rounds, far_ranks, comm))
        comm.any(False)  # wait until all have written
    if shuffle is not None and comm.is_root:
        from mpisurv.tables.shuffling import shuffle_rows

        with progress.stage("shuffling"):
            for writer, header in zip(writers, headers.values(), strict=True):
                shuffle_rows(writer, header.rows, shuffle, target.parent)
    return {path.name: header for path, header in headers.items()}


@contextmanager
def read_table(
    paths: Sequence[Path],
    options: TableOptions,
    comm: Comm,
    scratch: Path | None,
    images: ImageOptions | None,
    *,
    site: str | None = None,
    outcomes: bool = True,
    log_time: bool = False,
    to_fit: bool = True,
    narrow: bool = False,
    like: Schema | None = None,
    given: Given = None,
) -> Iterator[ReadTable]:
    """The rows wait in the folder `scratch`, or else the temporary one. Collective."""
    with (
        writing(f"a copy of {paths[0]} in {scratch or gettempdir()}"),
        TemporaryFile(dir=scratch) as file,
        ExitStack() as opened_files,
    ):
        with progress.stage("reading the table"):
            files = TableFiles(paths, options, _expected_names(options, like), comm)
            if not to_fit and options.covariates is None:
                options = replace(options, id=options.id or next(filter(names_subjects, files.names), None))
            roles = assign_roles(files.names, files.source, options, site, outcomes, like, given)
            roles = replace(roles, log_time=log_time)
            if narrow:
                require_few_unpenalised(len(roles.covariates))
            fitted = like.image if like else None
            pictures = Pictures(images, roles.options.id, fitted, comm, opened_files) if images else None
            reader = Reader.of(roles, files.names, pictures.identifiers if pictures else None)
            spool = Spool(file)
            reader, mine, tally = _read_files(files, reader, spool, comm)
            roles = reader.roles
            plan = apply_rules(tally, reader)
            if outcomes:
                plan.warnings += doubts(spool, roles, plan, to_fit, comm)
            repeated = repeats(spool, roles, plan, comm)
            plan.census = encoding.census(spool, roles, comm)
            plan.notes += encoding.label_notes(spool, reader, comm)
        if repeated:
            if repeated.overlap and to_fit and not pictures:  # images take one row each, and say so
                raise InputError(repeated.overlap_message())
            plan.schema = replace(plan.schema, options=replace(plan.schema.options, id=repeated.column))
        if roles.options.covariates is None:
            plan.notes += [f"Column {at} has no name, and is not used." for at in files.unnamed]
        if pictures:
            with progress.stage("checking images"):
                layout, notes = pictures.joined(tally.subjects, files.source)
            plan.schema = replace(plan.schema, image=layout)
            plan.notes += notes
        may_repeat = bool(repeated or roles.options.cluster)
        yield ReadTable(comm, roles, plan, spool, mine, tally.text_bytes, pictures, may_repeat, reader.spelling.cased)


def _read_files(files: TableFiles, reader: Reader, spool: Spool, comm: Comm) -> tuple[Reader, Tally, Tally]:
    """As `tally_table`, after a trial on a few rows, which nearly always spares a second reading. Collective."""
    files.optional = reader.watched
    tried = reader.for_trial()
    trial = Tally()
    if comm.is_root and (first_rows := files.first_rows(tried.names)):
        _, trial = tried.read(first_rows)
    trial = comm.broadcast(trial)
    reader = reader.after(trial)
    batches = partial(files.batches, reader.names, reader.plain(tried.names, trial))
    return tally_table(reader, batches, spool, comm)


def _image_pieces(
    pictures: Pictures, layout: ImageLayout, places: list[SubjectRow], comm: Comm
) -> Iterator[list[FileRows]]:
    """An equal share of all images, whichever ranks read their rows. Collective, before the first."""
    place_of = {subject: (site, row) for each in comm.collect(places) for subject, site, row in each}
    for batch in pictures.prepared(place_of, layout):
        yield [FileRows(*place_of[subject], {"image": image[None]}) for subject, image in batch]


def _in_step(rounds: Rounds, comm: Comm) -> Rounds:
    """With empty rounds after this rank's last, for as long as another has any. Collective."""
    while comm.any((pieces := next(rounds, None)) is not None):
        yield pieces or []


def _to_owners(rounds: Rounds, edges: Ints, comm: Comm) -> Iterator[FileRows]:
    """A `Delivery` in which rank r writes the rows from edges[r] to edges[r + 1]."""
    for pieces in _in_step(rounds, comm):
        hands: list[list[FileRows]] = [[] for _ in range(comm.size)]
        for site, start, rows in pieces:
            cuts = np.clip(edges - start, 0, len(next(iter(rows.values()))))
            for rank in np.flatnonzero(np.diff(cuts)).tolist():
                owned = slice(cuts[rank], cuts[rank + 1])
                hands[rank].append(FileRows(site, start + owned.start, {name: rows[name][owned] for name in rows}))
        yield from hands[comm.rank]
        hands[comm.rank] = []  # which need not be pickled
        yield from chain.from_iterable(comm.deal(hands))


def _to_near_ranks(rounds: Rounds, far_ranks: Sequence[int], comm: Comm) -> Iterator[FileRows]:
    """A `Delivery` in which rank 0 writes for the ranks of other hosts. They take turns, so that it holds little."""
    for pieces in _in_step(rounds, comm) if far_ranks else rounds:
        if comm.rank not in far_ranks:
            yield from pieces
        for sender in far_ranks:
            yield from chain.from_iterable(comm.to_root(pieces if sender == comm.rank else []))


def _expected_names(options: TableOptions, like: Schema | None) -> set[str]:
    named = {options.time_column, options.event_column, options.start_date, options.end_date, options.entry, options.id}
    named |= {*options.row_roles.values()}
    covariates = like.names if like else options.covariates or ()
    in_formulas = (name for text in options.formula for name in parse(text).mentioned)
    return {*filter(None, named), *in_formulas, *covariates, *list_items(covariates, ())}


def _file_name(site: str) -> str:
    name = quote(site, safe="")
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 17]}-{hashlib.sha256(site.encode()).hexdigest()[:16]}"
    return f"site-{name}.h5"
