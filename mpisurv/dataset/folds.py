"""Which rows are held out together. The same on any number of ranks."""

import hashlib
from dataclasses import dataclass

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.dataset.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.parallel.ranges import RangePartition

MAX_FOLDS = 100


@dataclass(frozen=True)
class Folds:
    description: str
    names: list[str]
    membership: Ints  # of this rank's rows


def seeded_folds(blocks: Blocks, count: int, seed: int) -> Folds:
    """Each fold gets its share of the events. Rows with the same identifier stay together. Collective."""
    if not 2 <= count <= min(MAX_FOLDS, blocks.sample.events):
        raise InputError(
            f"--folds must be from 2 to {MAX_FOLDS}, and no more than the events, {blocks.sample.events:,}."
        )
    comm, names = blocks.comm, [f"fold {index + 1}" for index in range(count)]
    if (subjects := _repeated_subjects(blocks)) is not None:
        return Folds(f"{count} folds of whole subjects (seed {seed})", names, _drawn(subjects, seed, count))
    membership = np.empty(len(blocks), np.int64)
    for salt, kind in enumerate((blocks.outcomes.event, ~blocks.outcomes.event)):
        rows = np.count_nonzero(kind)
        hand, turn = np.divmod(np.arange(rows) + int(comm.before(rows, "sum")), count)
        # Each run of `count` rows is dealt round the folds, from a random start.
        membership[kind] = (turn + _drawn(2 * hand + salt, seed, count)) % count
    return Folds(f"{count} folds (seed {seed})", names, membership)


def site_folds(blocks: Blocks) -> Folds:
    """Collective."""
    if not blocks.sample.sites:
        raise InputError("Leaving sites out needs site files. Make them with `mpisurv convert --site COL`.")
    held = blocks.comm.collect({part.block: part.name for part in blocks.parts})
    names = {block: name for some in held for block, name in some.items()}
    membership = np.repeat([part.block for part in blocks.parts], [len(part.rows) for part in blocks.parts])
    return Folds(
        f"each of {len(names)} sites in turn", [names[block] for block in sorted(names)], membership.astype(np.int64)
    )


def _repeated_subjects(blocks: Blocks) -> Ints | None:
    """A number for each row's subject, if any subject has several rows. A row with no identifier is its own."""
    ids, comm = blocks.ids(), blocks.comm
    if ids is None:
        return None
    first = int(comm.before(len(blocks), "sum"))
    texts = (f"id {name}" if name != "" else f"row {first + row}" for row, name in enumerate(ids))
    subjects = np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "<i8")
    gathered = RangePartition(subjects, comm).keys
    return subjects if comm.any(len(np.unique(gathered)) < len(gathered)) else None


def _drawn(keys: Array, seed: int, count: int) -> Ints:
    """A number below `count` that looks random, and depends only on the key and the seed (SplitMix64)."""
    mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.random.SeedSequence(seed).generate_state(
        1, np.uint64
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed >> np.uint64(33)) % np.uint64(count)).astype(np.int64)
