"""Rows that share an identifier. They must be stretches of one subject's follow-up, unless clusters are given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.labels import NO_LABEL
from mpisurv.data.spellings import require_one_padding, spelled_codes
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.outcomes import Outcomes
from mpisurv.numerics.keyed import Keyed
from mpisurv.numerics.sorting import distinct_keys
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition
from mpisurv.wording import command, offered, option, using


class Identified(NamedTuple):
    """Some rows."""

    ids: Array  # numbers, or bytes
    outcomes: Outcomes
    sites: Ints | int = 0  # each may use the same identifiers


Pieces = Callable[[], Iterable[Identified]]  # this rank's


@dataclass(frozen=True)
class Repeats:
    """Rows that are of one subject."""

    column: str
    example: str  # such an identifier
    overlap: bool  # whether a subject is at risk twice at once
    several_events: bool  # or else, whether one has those
    pieces: Pieces
    comm: Comm

    @property
    def are_dependent(self) -> bool:
        """Whether even ordinary errors would be wrong."""
        return self.overlap or self.several_events

    def clusters(self) -> tuple[Ints, list[str]]:
        """Each row's subject, read as a column of clusters would be; and notes. Collective."""
        pieces = list(self.pieces())
        comm = self.comm
        column = self.column
        codes, spelling_notes = spelled_codes(column, [piece.ids for piece in pieces], comm)
        require_one_padding(column, codes, comm)
        sites = np.concatenate([np.empty(0, np.int64), *(np.broadcast_to(at, len(ids)) for ids, _, at in pieces)])
        is_known = codes != NO_LABEL
        repeated = "events" if self.several_events else "rows"
        notes = [f"Some values of {column!r} have several {repeated}, so the rows are clustered by it."]
        if comm.any(sites.any()) and Keyed(codes[is_known], comm).span(sites[is_known]):
            notes.append(
                f"Some values of {column!r} recur at several sites, and are taken as different subjects. "
                f"If they are the same, give {option('cluster', column)}."
            )
        return _alone_if_unknown(np.where(is_known, nested(codes, sites + 1), 0), comm), notes + spelling_notes

    def overlap_message(self, is_stored: bool = False) -> str:
        """If the rows are `stored` as HDF5, it is too late for some options."""
        no_identifier = f"{option('exclude')} it" if offered("exclude") else "leave it out"
        too_late = ""
        if is_stored:
            too_late = (
                f" Give {option('where')} to {command('convert')}, and {option('entry')} too "
                "if the starts are not in x."
            )
        or_remove = ", or remove the copies from the file" if offered("where") else ""
        return (
            f"Rows with the same {self.column!r}, such as {self.example!r}, overlap in time, so a subject would count "
            f"more than once. If they are stretches of follow-up, give their starts as {option('entry')}. "
            f"If they are repeats, keep one for each subject{using('where')}{or_remove}. "
            f"If they belong together, as two eyes do, give it as {option('cluster')}. "
            f"If the column is no identifier, {no_identifier}.{too_late}"
        )


def find_repeats(column: str, pieces: Pieces, comm: Comm, of_one_table: bool = False) -> Repeats | None:
    """Collective.

    Sites `of_one_table` share their subjects, unless some would then overlap, as when each site counts from one.
    """
    if of_one_table:
        shared = find_repeats(column, lambda: (piece._replace(sites=0) for piece in pieces()), comm)
        if not (shared and shared.overlap):
            return shared
    keys = _keys_within_sites(pieces(), comm)
    by_subject = RangePartition(keys, comm)
    arrived = by_subject.keys
    ordered = np.sort(arrived)
    if not comm.any((ordered[1:] == ordered[:-1]).any()):
        return None

    held = [piece.outcomes for piece in pieces()]
    time = by_subject.send(_joined(each.time for each in held))
    entry = by_subject.send(_joined(np.zeros(len(each)) if each.entry is None else each.entry for each in held))
    event = by_subject.send(_joined(each.event for each in held))
    # In this order, a subject is at risk twice at once if a row enters before the one ahead of it has left.
    order = np.lexsort((time, entry, arrived))
    earlier, later = order[:-1], order[1:]
    is_repeat = arrived[earlier] == arrived[later]
    marked = np.zeros(len(arrived), bool)  # the rows that may serve as the example
    marked[later] = is_repeat & (entry[later] < time[earlier])
    overlap = comm.any(marked.any())
    several_events = False
    if not overlap:
        _, subject = distinct_keys(arrived)
        several_events = comm.any((np.bincount(subject, event) > 1).any())
        marked[later] = is_repeat
    examples = comm.collect(_first_marked(pieces(), by_subject.bring_back(marked)))
    example = next(each for each in examples if each is not None)
    return Repeats(column, example, overlap, several_events, pieces, comm)


def _keys_within_sites(pieces: Iterable[Identified], comm: Comm) -> Ints:
    """Of the identifiers just as they are written. Collective."""
    found = [np.empty(0, np.int64)]
    for ids, _, sites in pieces:
        is_known = ids != b"" if ids.dtype.kind in "OS" else np.isfinite(ids)
        found.append(np.where(is_known, nested(label_keys(ids), np.add(sites, 1)), 0))
    return _alone_if_unknown(np.concatenate(found), comm)


def _alone_if_unknown(keys: Ints, comm: Comm) -> Ints:
    """A row with no identifier, whose key is zero, is a subject of its own. Collective."""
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
