"""From the DATA of a command line to each rank's `Blocks`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import h5py
import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.blocks import Blocks, Part, Sample
from mpisurv.data.hdf5 import Header, StoredRows, open_file, read_header
from mpisurv.data.partition import even_split, share_of
from mpisurv.data.strata import from_dataset, from_terms, with_strata
from mpisurv.data.validation import check_headers, with_outcomes
from mpisurv.design.images import ImageOptions
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema, choose, find_column
from mpisurv.errors import InputError, listed, writing
from mpisurv.job import progress
from mpisurv.job.output import HDF5_SUFFIXES
from mpisurv.parallel.comm import Comm

MAX_BLOCKS = 10_000


def is_table(path: Path) -> bool:
    return not (path.is_dir() or path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path))


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")


@contextmanager
def open_data(
    paths: Sequence[Path],
    options: TableOptions,
    comm: Comm,
    *,
    blocks: int | None = None,
    outcomes: bool = True,
    uses: Sequence[str] = (),
    images: ImageOptions | None = None,
    like: Schema | None = None,
) -> Iterator[Blocks]:
    """This rank's share of one table, one HDF5 file, or several site files. Collective.

    One file is cut into `blocks` ranges, by default one for each rank. Without `outcomes`, no time
    or event is read, and every row stands as censored at zero. `like` is the schema of a model
    that will read the data: its terms are taken, in its order. `uses` says which of "stratum" and "image" the caller
    can use, and `images` where a table's are.
    """
    if like:
        uses = ["stratum"] * bool(like.strata) + ["image"] * bool(like.image)
    comm.any(False)  # so that waiting for the slowest rank's imports counts as start-up
    with ExitStack() as stack:
        with progress.stage("reading"):
            sites = _Sites(comm.broadcast(data_files(paths) if comm.is_root else []), stack)
            if comm.broadcast(comm.is_root and is_table(sites.paths[0])):
                sites.files[0] = stack.enter_context(_converted(sites.paths[0], options, comm, outcomes, like, images))
                options = TableOptions()
            elif images:
                raise InputError("--images goes with a table. HDF5 files hold their own.")
            elif like:
                options = replace(
                    options, covariates=tuple(like.names), min_time=options.min_time or like.options.min_time
                )
                options = replace(options, strata=like.options.strata if like.strata else ())
            headers = sites.headers(comm)
            check_headers(dict(zip(map(str, sites.paths), headers, strict=True)), options, outcomes)
            data, stored = _shared_out(sites, headers, options, comm, blocks)
            if outcomes:
                data = _with_stored_outcomes(data, stored, "entry" in headers[0].datasets, options.min_time)
            data = _stratified(data, stored, headers[0], options, "stratum" in uses, str(sites.paths[0]))
            if data.schema.image and "image" not in uses:
                data = _noted(replace(data, schema=replace(data.schema, image=None)), "The images are not used here.")
        yield data


def _with_stored_outcomes(data: Blocks, stored: list[StoredRows], late: bool, min_time: float | None) -> Blocks:
    def whole(name: str, dtype: type) -> Array:
        return np.concatenate([np.empty(0, dtype), *(rows.vector(name) for rows in stored)])

    entry = whole("entry", float) if late else None
    return with_outcomes(data, whole("time", float), whole("event", bool), entry, min_time)


def _noted(data: Blocks, note: str) -> Blocks:
    return replace(data, sample=replace(data.sample, notes=(*data.sample.notes, note)))


def _stratified(
    data: Blocks, stored: list[StoredRows], header: Header, options: TableOptions, usable: bool, source: str
) -> Blocks:
    """Strata come from the terms that --strata names or, if it names none or the file's own, from /stratum."""
    own = (header.schema.options.strata or ("stratum",)) if "stratum" in header.datasets else ()
    if not usable:
        plain = replace(data, schema=replace(data.schema, strata=None))
        return _noted(plain, f"The file's strata, {listed(own)}, are not used here.") if own else plain
    if options.strata and [name.casefold() for name in options.strata] != [name.casefold() for name in own]:
        if {name.casefold() for name in options.strata} & {name.casefold() for name in own}:
            wanted = ",".join(options.strata)
            raise InputError(
                f"{source} was converted with --strata {','.join(own)}. Convert it again with --strata {wanted}."
            )
        data = _noted(data, f"The file's strata, {listed(own)}, are not used here.") if own else data
        schema, columns = header.schema.keeping(
            [find_column(name, header.schema.names, source) for name in options.strata]
        )
        parts = [
            replace(part, rows=replace(rows, columns=columns)) for part, rows in zip(data.parts, stored, strict=True)
        ]
        return with_strata(data, schema.names, *from_terms(replace(data, schema=schema, parts=parts)))
    return with_strata(data, own, *from_dataset(data, [rows.vector("stratum") for rows in stored])) if own else data


class _Sites:
    """The data files, each opened only on the ranks that need it."""

    def __init__(self, paths: Sequence[Path], stack: ExitStack) -> None:
        self.paths, self._stack = paths, stack
        self.files: dict[int, h5py.File] = {}

    def file(self, site: int) -> h5py.File:
        if site not in self.files:
            require_file(self.paths[site])
            self.files[site] = self._stack.enter_context(open_file(self.paths[site]))
        return self.files[site]

    def headers(self, comm: Comm) -> list[Header]:
        """With as many ranks as sites, a rank opens no file but its own. Collective."""
        dealt = range(comm.rank, len(self.paths), comm.size)
        hands = comm.collect([read_header(self.file(site), str(self.paths[site])) for site in dealt])
        return [hands[site % comm.size][site // comm.size] for site in range(len(self.paths))]


def data_files(paths: Sequence[Path]) -> list[Path]:
    """The files, with a folder standing for the HDF5 files in it."""
    files = []
    for path in paths:
        inside = sorted(file for file in path.iterdir() if file.suffix in HDF5_SUFFIXES) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"The folder {path} holds no HDF5 files.")
        files += inside
    require_file(files[0])
    if len(files) > 1 and (table := next(filter(is_table, files), None)):
        raise InputError(f"Several files must all be HDF5, and {table} is not. Join tables with `mpisurv convert`.")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError(f"A site file is given twice among {listed(map(str, files))}.")
    return files


def _converted(
    table: Path, options: TableOptions, comm: Comm, outcomes: bool, like: Schema | None, images: ImageOptions | None
) -> h5py.File:
    """The table as an open HDF5 file. Each host converts its own, and it has no name once it is open."""
    with comm.node() as node, ExitStack() as cleanup:
        target = Path()
        if node.is_root:
            from mpisurv.tables.convert import convert  # only this rank pays for importing DuckDB

            with writing(f"a converted copy of {table} in {gettempdir()}"):
                target = Path(cleanup.enter_context(TemporaryDirectory(prefix="mpisurv-")), "table.h5")
                convert([table], target, options, outcomes=outcomes, like=like, images=images)
        file = open_file(node.broadcast(target))
        node.collect(None)  # wait until all have it open
        return file


def _shared_out(
    sites: _Sites, headers: list[Header], options: TableOptions, comm: Comm, blocks: int | None
) -> tuple[Blocks, list[StoredRows]]:
    several = len(headers) > 1
    if blocks is not None and several:
        raise InputError("--blocks cannot be used with site files: each file is one block.")
    if blocks is not None and not 1 <= blocks <= min(headers[0].rows, MAX_BLOCKS):
        raise InputError(f"--blocks must be from 1 to {min(headers[0].rows, MAX_BLOCKS):,} for these data.")
    sizes = [header.rows for header in headers] if several else even_split(headers[0].rows, blocks or comm.size)
    schema, columns = headers[0].schema.keeping(choose(options, headers[0].schema.names, str(sites.paths[0])))
    parts, stored = [], []
    for block, span in share_of(comm.rank, comm.size, sizes):
        site, offset = (block, 0) if several else (0, sum(sizes[:block]))
        stored.append(StoredRows(sites.file(site), range(offset + span.start, offset + span.stop), columns))
        parts.append(Part(block, stored[-1], str(sites.paths[site]) if several else None))
    left_out = sum((Counter(header.left_out) for header in headers), Counter[str]())
    notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
    sample = Sample(sum(sizes), 0, comm.size, len(sizes), several, dict(left_out), notes)
    count = sum(map(len, stored))
    return Blocks(comm, schema, sample, parts, Outcomes(np.zeros(count), np.zeros(count, bool))), stored
