"""Rows that share an identifier. Every fit takes each row for a subject of its own, or for one stretch of one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.design.keys import label_keys, nested
from mpisurv.design.outcomes import Outcomes
from mpisurv.parallel.comm import Comm
from mpisurv.wording import offered, option, using

CHECKED_ROWS = 250_000  # of more, all the rows of a sample of the identifiers, so that rank 0 holds no more than this


class Identified(NamedTuple):
    """Some rows."""

    ids: Array  # numbers, or bytes
    outcomes: Outcomes
    sites: Ints | int = 0  # each may use the same identifiers


def subject_warnings(column: str, pieces: Iterable[Identified], rows: int, comm: Comm) -> list[str]:
    """From this rank's pieces of all the `rows`. Collective."""
    stride = -(-rows // CHECKED_ROWS)
    sampled = [piece for mine in comm.to_root([_sampled(piece, stride) for piece in pieces]) for piece in mine]
    return comm.broadcast(list(_warnings(column, *map(np.concatenate, zip(*sampled, strict=True)))) if sampled else [])


def _sampled(piece: Identified, stride: int) -> tuple[Array, ...]:
    ids, outcomes = piece.ids, piece.outcomes
    is_known = ids != b"" if ids.dtype.kind in "OS" else np.isfinite(ids)
    keys = nested(label_keys(ids), piece.sites)
    rows = np.flatnonzero(is_known & (keys % stride == 0))
    entry = np.zeros(len(rows)) if outcomes.entry is None else outcomes.entry[rows]
    return keys[rows], ids[rows].astype("S"), entry, outcomes.time[rows], outcomes.event[rows].astype(bool)


def _warnings(column: str, keys: Array, ids: Array, entry: Array, time: Array, event: Array) -> Iterator[str]:
    if np.diff(np.sort(keys)).all():
        return
    order = np.lexsort((entry, keys))
    earlier, later = order[:-1], order[1:]
    overlapping = later[(keys[earlier] == keys[later]) & (entry[later] < time[earlier])]
    failed = np.flatnonzero(event)
    _, first, counts = np.unique(keys[failed], return_index=True, return_counts=True)
    repeating = failed[first[counts > 1]]
    if not (len(overlapping) or len(repeating)):
        return
    example = ids[min(overlapping if len(overlapping) else repeating)].decode(errors="replace")
    if len(overlapping):
        no_identifier = f"{option('exclude')} it" if offered("exclude") else "leave it out"
        yield (
            f"Rows with the same {column!r}, such as {example!r}, overlap in time. Each counts as a subject of its "
            "own, so the intervals are too narrow and the p-values too small. If they are stretches of follow-up, "
            f"give their starts as {option('entry')}. If they are repeats, keep one for each subject{using('where')}"
            f"{', or remove the copies from the file' if offered('where') else ''}. "
            f"If the column is no identifier, {no_identifier}."
        )
    else:
        yield (
            f"Some values of {column!r}, such as {example!r}, have several events. "
            "The standard errors take these as independent, so they may be too small."
        )
