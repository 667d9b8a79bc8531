"""From the DATA of a command line, be it a table or HDF5, to each rank's `Blocks`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py

from mpisurv.data.blocks import Blocks
from mpisurv.data.loading import DataFiles, require_file
from mpisurv.design.image_options import ImageOptions
from mpisurv.design.options import Given, TableOptions
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, listed
from mpisurv.job import progress
from mpisurv.job.output import HDF5_SUFFIXES
from mpisurv.parallel.comm import Comm


@contextmanager
def open_data(
    paths: Sequence[Path],
    options: TableOptions,
    comm: Comm,
    *,
    blocks: int | None = None,
    outcomes: bool = True,
    log_time: bool = False,
    to_fit: bool = True,
    narrow: bool = False,
    uses: Collection[str] = (),
    images: ImageOptions | None = None,
    like: Schema | None = None,
    given: Given = None,
) -> Iterator[Blocks]:
    """This rank's share of one table, one HDF5 file, or several site files. Collective.

    One file is cut into `blocks` ranges, by default one for each rank. Without `outcomes`, no time or event is read.
    With `log_time`, a time of zero is among a table's faults and, if it is `to_fit`, so is a default covariate that
    cannot be one, or a subject who is at risk twice at once. For a `narrow` fit, a table of too many columns is
    refused from its header.
    `uses` says which of "stratum" and "image" the caller can use, and `images` where a table's are.
    `like` is the schema of a model that will read the data, in its own terms.
    Rows without outcomes may be `given` the time to which they have survived, which becomes their entry.
    """
    if like:
        like = like.stored
        needs = {"stratum": like.strata or (like.many_strata and outcomes), "image": like.image}
        uses = [name for name in needs if needs[name]]
    comm.any(False)  # so that waiting for the slowest rank's imports counts as start-up
    with ExitStack() as stack:
        with progress.stage("reading"):
            paths = comm.broadcast(data_files(paths) if comm.is_root else [])
            converted = None
            if comm.broadcast(comm.is_root and is_table(paths[0])):
                from mpisurv.tables.convert import read_table  # HDF5 data need not wait for Arrow's import

                with read_table(
                    paths,
                    options,
                    comm,
                    None,
                    images,
                    outcomes=outcomes,
                    log_time=log_time,
                    to_fit=to_fit,
                    narrow=narrow,
                    like=like,
                    given=given,
                ) as table:
                    converted = stack.enter_context(table.as_own_file(blocks))
                options = TableOptions(**table.roles.options.row_roles)  # type: ignore[arg-type]
            elif images:
                raise InputError("--images goes with a table. HDF5 files hold their own.")
            data = DataFiles(paths, comm, stack, converted).load(options, blocks, outcomes, uses, like, to_fit, given)
        yield data


def is_table(path: Path) -> bool:
    """A folder is one, of parts, unless it holds HDF5 files."""
    if path.is_dir():
        return not _site_files(path)
    return not (path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path))


def data_files(paths: Sequence[Path]) -> list[Path]:
    """The files, with a folder standing for any HDF5 files in it."""
    files = [file for path in paths for file in (path.is_dir() and _site_files(path)) or [path]]
    if not files[0].is_dir():
        require_file(files[0])
    if len(files) > 1 and (table := next(filter(is_table, files), None)):
        raise InputError(f"Several files must all be HDF5, and {table} is not. Join tables with `mpisurv convert`.")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError(f"A site file is given twice among {listed(map(str, files))}.")
    return files


def input_files(paths: Sequence[Path]) -> list[Path]:
    """Every file that DATA may stand for, if it exists here."""
    found = [file for path in data_files(paths) for file in (path.rglob("*") if path.is_dir() else [path])]
    return [file for file in found if file.is_file()]


def _site_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix in HDF5_SUFFIXES)
