"""Which rows are held out together. The same on any number of ranks."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.fingerprint import fingerprint
from mpisurv.design.keys import mixed
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import RangePartition
from mpisurv.wording import option

MAX_FOLDS = 100
MAX_SITE_ROUNDS = 20  # each reads nearly all the rows, so one for each of many sites would take quadratic time


@dataclass(frozen=True)
class Folds:
    """Each fold is scored by itself. A round is one fit, without the folds r, r + rounds, r + 2 rounds and so on."""

    description: str
    names: list[str]
    membership: Ints  # of this rank's rows
    rounds: int
    warnings: list[str] = field(default_factory=list)

    def in_round(self, index: int) -> range:
        return range(index, len(self.names), self.rounds)

    def round_name(self, index: int) -> str:
        first, *others = self.in_round(index)
        return f"{self.names[first]} and {len(others)} more" if others else self.names[first]

    def identity(self, blocks: Blocks) -> dict[str, Any]:
        """What a checkpoint of fits to these folds depends on. Collective."""
        with progress.stage("checksum"):
            terms = [asdict(term) for term in blocks.schema.terms]
            return {
                "data": fingerprint(blocks, self.membership),
                "columns": terms,
                "formula": blocks.schema.options.formula,
                "images": blocks.schema.image and blocks.schema.image.shape,
                "folds": self.description,
            }


def seeded_folds(blocks: Blocks, count: int, seed: int) -> Folds:
    """Each fold gets its share of the events. Rows with the same identifier stay together. Collective."""
    if not 2 <= count <= min(MAX_FOLDS, blocks.sample.events):
        raise InputError(
            f"{option('folds')} must be from 2 to {MAX_FOLDS}, and no more than the events, {blocks.sample.events:,}."
        )
    comm, event, names = blocks.comm, blocks.outcomes.event, [f"fold {index + 1}" for index in range(count)]
    if by_subject := _by_subject(blocks, seed):
        _, subject = np.unique(by_subject.keys, return_inverse=True)
        failed = np.bincount(subject, by_subject.send(event * 1.0)) > 0
        subjects = comm.count(len(failed))
        if subjects < count:
            raise InputError(
                f"There are only {subjects} different identifiers, so {option('folds')} must be no more than that."
            )
        if subjects < blocks.sample.rows:  # deal them round the folds, in the order of their hashes
            membership = by_subject.bring_back(_turns(failed, comm)[subject] % count)
            return Folds(f"{count} folds of whole subjects (seed {seed})", names, membership, count)
    # Each run of `count` rows is dealt round the folds, from a random start.
    hand, turn = np.divmod(_turns(event, comm), count)
    return Folds(f"{count} folds (seed {seed})", names, (turn + _drawn(hand, seed, count)) % count, count)


def site_folds(blocks: Blocks) -> Folds:
    """Collective."""
    comm = blocks.comm
    held = comm.collect({part.block: part.name for part in blocks.parts})
    names = {block: name for some in held for block, name in some.items()}
    membership = np.repeat([part.block for part in blocks.parts], [len(part.rows) for part in blocks.parts]).astype(
        np.int64
    )
    warnings = []
    if by_subject := _by_subject(blocks, 0):
        pairs = np.unique(np.c_[by_subject.keys, by_subject.send(membership)], axis=0)
        if comm.any(len(np.unique(pairs[:, 0])) < len(pairs)):
            warnings.append(
                "Some identifiers appear at more than one site. If they are the same subjects, the scores are "
                f"not held out: give {option('folds')}, which keeps each subject's rows together."
            )
    rounds = min(len(names), MAX_SITE_ROUNDS)
    description = f"each of {len(names)} sites in turn"
    if rounds < len(names):
        description = f"{len(names)} sites in {rounds} groups, one group at a time"
    return Folds(description, [names[block] for block in sorted(names)], membership, rounds, warnings)


def _turns(failed: Bools, comm: Comm) -> Ints:
    """Numbers from 0 over all ranks, first for those that failed and then for the rest."""
    turns, dealt = np.empty(len(failed), np.int64), 0
    for kind in (failed, ~failed):
        count = np.count_nonzero(kind)
        turns[kind] = dealt + int(comm.before(count, "sum")) + np.arange(count)
        dealt += comm.count(count)
    return turns


def _by_subject(blocks: Blocks, seed: int) -> RangePartition | None:
    """The rows, brought together by a hash of their identifiers. A row with none is its own subject."""
    ids = blocks.ids()
    if ids is None:
        return None
    first = int(blocks.comm.before(len(blocks), "sum"))
    texts = (f"{seed} id {name}" if name != "" else f"{seed} row {first + row}" for row, name in enumerate(ids))
    hashes = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return RangePartition(np.frombuffer(hashes, "<i8"), blocks.comm)


def _drawn(keys: Array, seed: int, count: int) -> Ints:
    """A number below `count` that looks random, and depends only on the key and the seed."""
    salted = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.random.SeedSequence(seed).generate_state(
        1, np.uint64
    )
    return ((mixed(salted) >> np.uint64(33)) % np.uint64(count)).astype(np.int64)
