"""Which rows are held out together. The same on any number of ranks."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import betainc

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.bonds import Bond, bonds, joined
from mpisurv.data.fingerprint import fingerprint
from mpisurv.data.repeated import repeated
from mpisurv.design.keys import mixed
from mpisurv.design.outcomes import Outcomes
from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.wording import option

MAX_FOLDS = 100
MAX_SITE_ROUNDS = 20  # each reads nearly all the rows, so one for each of many sites would take quadratic time
FEW_GROUPS = 5_000  # of more, chance alone evens out the folds


@dataclass(frozen=True)
class Folds:
    """Each fold is scored by itself. A round is one fit, without the folds r, r + rounds, r + 2 rounds and so on."""

    description: str
    names: list[str]
    membership: Ints  # of this rank's rows
    rounds: int
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scatter: int | None = None  # a seed, if `membership` is only that of the first subject that each row counts
    are_sites: bool = False

    def in_round(self, index: int) -> range:
        return range(index, len(self.names), self.rounds)

    def held_in_round(self, index: int) -> Bools:
        """Which of this rank's rows are left out of its fit."""
        return self.membership % self.rounds == index

    def round_name(self, index: int) -> str:
        first, *others = self.in_round(index)
        return f"{self.names[first]} and {len(others)} more" if others else self.names[first]

    def split(self, blocks: Blocks) -> tuple[Blocks, "Folds"]:
        """With a row for each fold into which any of a row's counted subjects fall. Collective.

        They fall at random. Dealt evenly, they would make each fold a copy of the rest, and reward overfitting.
        """
        if self.scatter is None:
            return blocks, self
        count = len(self.names)
        row_numbers = int(blocks.comm.before(len(blocks), "sum")) + np.arange(len(blocks))
        waiting = blocks.outcomes.weights - 1  # the subjects that have no fold yet; the first has its `membership`
        pieces = []
        for fold in range(count):
            bits = _scrambled(~(row_numbers * count + fold), self.scatter)  # inverted, to differ from the first deal's
            falling = _binomial(waiting, 1 / (count - fold), bits)
            waiting = waiting - falling
            falling += self.membership == fold
            rows = np.flatnonzero(falling)
            pieces.append((rows, np.full(len(rows), fold), falling[rows]))
        rows, membership, counts = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(rows, kind="stable")
        return repeated(blocks, rows[order], counts[order]), replace(self, membership=membership[order], scatter=None)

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


def seeded_folds(blocks: Blocks, count: int, seed: int, by_cause: bool = False) -> Folds:
    """Each fold gets its share of the events. Subjects, clusters and matched sets stay whole. Collective.

    With `by_cause` it gets its share of any competing events too. A cause-specific fit must not depend on those.
    """
    if not 2 <= count <= min(MAX_FOLDS, blocks.sample.events):
        raise InputError(
            f"{option('folds')} must be from 2 to {MAX_FOLDS}, and no more than the events, {blocks.sample.events:,}."
        )
    names = [f"fold {index + 1}" for index in range(count)]
    causes = len(blocks.schema.causes) if by_cause else 0
    if found := bonds(blocks, seed):
        bond, notes, warnings = joined(found, blocks.sample.rows // count)
        groups = bond.groups
        if groups.count < count:
            raise InputError(
                f"There are only {groups.count} different {bond.labels}, and each is held out whole, "
                f"so {option('folds')} must be no more than that."
            )
        binds_counted_subjects = blocks.outcomes.is_counted and not bond.is_of_subjects
        if groups.count < blocks.sample.rows or binds_counted_subjects:
            membership = groups.at_rows(_dealt(bond, blocks, count, seed, causes))
            if blocks.outcomes.is_counted and bond.is_of_subjects:
                notes.append("Identifiers repeat, so all the subjects that a row counts are held out together.")
            description = f"{count} folds of whole {bond.wholes} (seed {seed})"
            return Folds(description, names, membership, count, warnings, notes)
    # Each run of `count` rows is dealt round the folds, from a random start.
    hand, turn = np.divmod(_turns(_endings(blocks.outcomes, causes), len(blocks), blocks.comm), count)
    membership = (turn + _drawn(hand, seed, count)) % count
    scatter = seed if blocks.outcomes.is_counted and not blocks.outcomes.units else None
    return Folds(f"{count} folds (seed {seed})", names, membership, count, scatter=scatter)


def site_folds(blocks: Blocks) -> Folds:
    """Collective."""
    comm = blocks.comm
    held = comm.collect({part.block: part.name for part in blocks.parts})
    names = {block: name for some in held for block, name in some.items()}
    sites = np.array([part.block for part in blocks.parts], np.int64)
    membership = np.repeat(sites, [len(part.rows) for part in blocks.parts])
    warnings = [
        f"Some {bond.labels} appear at more than one site. If they are the same {bond.wholes}, the scores are "
        f"not held out: give {option('folds')}, which keeps the rows of each together."
        for bond in bonds(blocks, 0)
        if bond.groups.span(membership)
    ]
    rounds = min(len(names), MAX_SITE_ROUNDS)
    description = f"each of {len(names)} sites in turn"
    if rounds < len(names):
        description = f"{len(names)} sites in {rounds} groups, one group at a time"
    return Folds(description, [names[block] for block in sorted(names)], membership, rounds, warnings, are_sites=True)


def _dealt(bond: Bond, blocks: Blocks, count: int, seed: int, causes: int) -> Ints:
    """The fold of each group that this rank owns. Collective."""
    comm = blocks.comm
    groups = bond.groups
    seen = blocks.outcomes.unweighted
    events = groups.totals(seen.weights * seen.event)
    if bond.is_of_subjects or groups.count > FEW_GROUPS:  # round the folds, in the order of their random keys
        kinds = (groups.totals(seen.weights * ended) > 0 for ended in _endings(seen, causes))
        return _turns(kinds, len(events), comm) % count
    first = int(comm.before(len(events), "sum"))
    folds = _packed(comm.concatenate(events), comm.concatenate(groups.totals(seen.weights)), count, seed)
    return folds[first : first + len(events)]


def _packed(events: Floats, sizes: Floats, count: int, seed: int) -> Ints:
    """Each group goes to the fold with the fewest events so far or, if it has none, the fewest subjects.

    The large go first, so that the small can even them out, but only roughly, so that seeds give different folds.
    """
    folds = np.empty(len(events), np.int64)
    fold_events, fold_sizes = np.zeros((2, count))
    roughly = events * np.random.default_rng(seed).uniform(1, 2, len(events))
    for group in np.lexsort((-sizes, -roughly)):
        emptiest_first = np.lexsort((fold_sizes, fold_events) if events[group] else (fold_sizes,))
        fold = folds[group] = emptiest_first[0]
        fold_events[fold] += events[group]
        fold_sizes[fold] += sizes[group]
    return folds


def _endings(outcomes: Outcomes, causes: int) -> Iterator[Bools]:
    """The rows with the event, and then those of each of so many competing causes."""
    yield outcomes.event
    for cause in range(1, causes + 1):
        yield outcomes.of_cause(cause).event


def _turns(kinds: Iterable[Bools], size: int, comm: Comm) -> Ints:
    """Numbers from 0 over all ranks, for those of each kind in turn, and then for the rest. Collective."""
    turns = np.empty(size, np.int64)
    dealt = 0
    waiting = np.ones(size, bool)
    for kind in chain(kinds, [waiting]):
        chosen = kind & waiting
        count = np.count_nonzero(chosen)
        turns[chosen] = dealt + int(comm.before(count, "sum")) + np.arange(count)
        dealt += comm.count(count)
        waiting &= ~chosen
    return turns


def _binomial(trials: Floats, chance: float, bits: Array) -> Floats:
    """One draw for each number of trials, from its own random bits.

    It is the least k with P(at most k of n) >= uniform, found by halving. `scipy.stats` is too slow to import.
    """
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2**52
    low = np.zeros(len(trials))
    high = trials.copy()
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // 2
        is_enough = betainc(trials[rows] - middle, middle + 1, 1 - chance) >= uniform[rows]
        high[rows[is_enough]] = middle[is_enough]
        low[rows[~is_enough]] = middle[~is_enough] + 1
    return low


def _drawn(keys: Array, seed: int, count: int) -> Ints:
    """A number below `count` that looks random, and depends only on the key and the seed."""
    return ((_scrambled(keys, seed) >> np.uint64(33)) % np.uint64(count)).astype(np.int64)


def _scrambled(keys: Array, seed: int) -> Array:
    """64 bits for each key."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return mixed(keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt)
