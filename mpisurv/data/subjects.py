"""Rows that share an identifier. They must be stretches of one subject's follow-up, unless clusters are given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition
from mpisurv.wording import command, offered, option, using


class Identified(NamedTuple):
    """Some rows."""

    ids: Array  # numbers, or bytes
    outcomes: Outcomes
    sites: Ints | int = 0  # each may use the same identifiers


@dataclass(frozen=True)
class Repeats:
    """Rows that are not independent, since they are of one subject."""

    column: str
    example: str  # such an identifier
    overlap: bool  # whether a subject is at risk twice at once; if not, one has several events
    keys: Ints  # of this rank's rows' subjects

    def overlap_message(self, is_stored: bool = False) -> str:
        """If the rows are `stored` as HDF5, it is too late for some options."""
        no_identifier = f"{option('exclude')} it" if offered("exclude") else "leave it out"
        late = f" Give {option('where')} to {command('convert')}, and {option('entry')} too if the starts are not in x."
        return (
            f"Rows with the same {self.column!r}, such as {self.example!r}, overlap in time, so a subject would count "
            f"more than once. If they are stretches of follow-up, give their starts as {option('entry')}. "
            f"If they are repeats, keep one for each subject{using('where')}"
            f"{', or remove the copies from the file' if offered('where') else ''}. "
            f"If they belong together, as two eyes do, give it as {option('cluster')}. "
            f"If the column is no identifier, {no_identifier}.{late if is_stored else ''}"
        )


def find_repeats(column: str, pieces: Callable[[], Iterable[Identified]], comm: Comm) -> Repeats | None:
    """From this rank's pieces of the rows. Collective."""
    keys = _subject_keys(pieces(), comm)
    by_subject = RangePartition(keys, comm)
    arrived = by_subject.keys
    ordered = np.sort(arrived)
    if not comm.any((ordered[1:] == ordered[:-1]).any()):
        return None

    held = [piece.outcomes for piece in pieces()]
    time = by_subject.send(_joined(each.time for each in held))
    entry = by_subject.send(_joined(np.zeros(len(each)) if each.entry is None else each.entry for each in held))
    event = by_subject.send(_joined(each.event for each in held))
    order = np.lexsort((time, entry, arrived))
    earlier, later = order[:-1], order[1:]
    marked = np.zeros(len(arrived), bool)
    marked[later] = (arrived[earlier] == arrived[later]) & (entry[later] < time[earlier])
    overlap = comm.any(marked.any())
    if not overlap:
        _, subject = distinct_keys(arrived)
        marked = np.bincount(subject, event)[subject] > 1
    examples = comm.collect(_first_marked(pieces(), by_subject.bring_back(marked)))
    example = next((each for each in examples if each is not None), None)
    return None if example is None else Repeats(column, example, overlap, keys)


def _subject_keys(pieces: Iterable[Identified], comm: Comm) -> Ints:
    """A row with no identifier is a subject of its own. Collective."""
    found = [np.empty(0, np.int64)]
    for ids, _, sites in pieces:
        is_known = ids != b"" if ids.dtype.kind in "OS" else np.isfinite(ids)
        found.append(np.where(is_known, nested(label_keys(ids), np.add(sites, 1)), 0))
    keys = np.concatenate(found)
    unknown = np.flatnonzero(keys == 0)
    keys[unknown] = nested(unknown + int(comm.before(len(keys), "sum")), -2)
    return keys


def _joined(columns: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0), *columns])


def _first_marked(pieces: Iterable[Identified], marked: Bools) -> str | None:
    for ids, *_ in pieces if marked.any() else ():
        if len(chosen := ids[marked[: len(ids)]]):
            return chosen[:1].astype("S")[0].decode(errors="replace")
        marked = marked[len(ids) :]
    return None
