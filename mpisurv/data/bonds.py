"""What binds rows together, so that a fold must hold all of them or none: matched sets, clusters and identifiers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.design.keys import nested
from mpisurv.numerics.keyed import Groups

LONGEST_CHAIN = 20  # of groups linked by shared rows; each link takes an exchange of the keys


@dataclass(frozen=True)
class Bond:
    labels: str  # what the data have
    wholes: str  # and what each of those stands for
    groups: Groups  # whose keys are in an order that is random, by the seed

    @property
    def is_of_subjects(self) -> bool:
        return self.wholes == "subjects"


def bonds(blocks: Blocks, seed: int) -> list[Bond]:
    """Those that the data have, with the one that matters most first. Collective."""
    comm = blocks.comm
    units = blocks.outcomes.units
    ids = blocks.ids()
    salt = int(np.random.SeedSequence(seed).generate_state(1)[0])
    found = []
    if blocks.lacks_baselines() and blocks.strata is not None:
        found.append(Bond("strata", "strata", Groups(nested(blocks.strata, salt), comm)))
    if units and units.cluster is not None:
        found.append(Bond("clusters", "clusters", Groups(nested(units.cluster, salt), comm)))
    if ids is not None:
        first = int(comm.before(len(blocks), "sum"))
        found.append(Bond("identifiers", "subjects", Groups(_seeded_keys_across_sites(ids, first, seed), comm)))
    return found


def joined(found: Sequence[Bond], most_rows: int) -> tuple[Bond, list[str], list[str]]:
    """The least groups that break none of the bonds, with notes and warnings. Collective.

    A later bond gives way if it would join more than `most_rows`, as when identifiers start afresh in each cluster.
    """
    kept = found[0]
    notes = []
    warnings = []
    for other in found[1:]:
        if not kept.groups.span(other.groups.keys):  # the other's groups are the same, or hold these whole
            kept = other
            continue
        if not other.groups.span(kept.groups.keys):
            continue
        crossing = f"Some {other.labels} lie in several {kept.labels}"
        groups = _linked(kept.groups, other.groups)
        if groups and groups.comm.max(groups.totals(np.ones(len(groups.keys))).max(initial=0)) <= most_rows:
            notes.append(f"{crossing}, which are then held out together.")
            kept = Bond(f"groups of linked {kept.wholes}", kept.wholes, groups)
        else:
            warnings.append(
                f"{crossing}, and link too many of them to be held out together. The folds keep only the "
                f"{kept.wholes} whole. If those {other.labels} stand for the same {other.wholes} throughout, "
                "a fit has seen some of their other rows, which may flatter it."
            )
    return kept, notes, warnings


def _linked(some: Groups, others: Groups) -> Groups | None:
    """The groups that chains of either kind link, each under its least key. None if a chain is too long. Collective."""
    keys = some.keys
    for _ in range(LONGEST_CHAIN):
        least_linked = some.least(others.least(keys))
        if not some.comm.any(np.any(least_linked != keys)):
            return Groups(keys, some.comm)
        keys = least_linked
    return None


def _seeded_keys_across_sites(ids: Array, first_row: int, seed: int) -> Ints:
    """A row with no identifier is its own subject."""
    texts = (f"{seed} id {name}" if name != "" else f"{seed} row {first_row + row}" for row, name in enumerate(ids))
    return np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "<i8")
