"""Finding each row's stratum in HDF5 data: in /stratum, or in columns of x."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.labels import NO_LABEL, crossed_codes
from mpisurv.data.spellings import require_one_padding
from mpisurv.data.stored import Stored, term_codes
from mpisurv.data.term_values import term_values
from mpisurv.design.keys import label_keys
from mpisurv.design.levels import MISSING_LEVEL, Stratum, merged_strata
from mpisurv.design.schema import MAX_STRATA
from mpisurv.design.terms import Term
from mpisurv.parallel.ranges import union

Labelled = tuple[Sequence[Stratum], Ints]  # some strata, and each row's position among them


def by_terms(blocks: Blocks, stored: Stored, kept: Bools | slice, names: Sequence[str], many: bool) -> Blocks:
    """With these terms' combinations as strata. The blocks are the `kept` ones of the stored rows. Collective."""
    columns = []
    for term, stored_values in term_values(stored.in_terms(stored.offered.keeping(names)), names):
        values = stored_values[kept].copy()
        if term.levels and MISSING_LEVEL in term.levels:
            values[np.isnan(values)] = term.levels.index(MISSING_LEVEL)
        blocks.refuse(np.isnan(values), term.name, "is missing", "A row needs its stratum. Correct the file.")
        columns.append((term, values))
    codes = crossed_codes([term_codes(term, values) for term, values in columns])
    present, positions = np.unique(codes, return_inverse=True)
    if many or union(present, blocks.comm, MAX_STRATA) is None:
        return with_many_strata(blocks, names, codes)
    examples = np.empty(len(present), np.int64)  # a row of each stratum
    examples[positions] = np.arange(len(positions))
    strata = list(zip(*(_term_labels(term, values[examples]) for term, values in columns), strict=True))
    return _with_strata(blocks, names, [(strata, positions)])


def by_dataset(blocks: Blocks, stored: Stored, kept: Bools | slice, names: Sequence[str], many: bool) -> Blocks:
    """The same, with the strata of /stratum."""
    comm = blocks.comm
    if not (many or stored.offered.many_strata):
        distinct = [np.unique(piece, return_inverse=True) for piece in stored.pieces("stratum", kept)]
        present = [values for values, _ in distinct]
        positions = [among_present for _, among_present in distinct]
        is_few = comm.count(sum(map(len, present))) <= MAX_STRATA  # even if no two pieces share one
        if is_few or union(stored.stratum_codes(present)[0], comm, MAX_STRATA) is not None:
            strata = map(_dataset_labels, present, stored.listed_strata)
            return _with_strata(blocks, names, list(zip(strata, positions, strict=True)))
    codes, notes = stored.stratum_codes(stored.pieces("stratum", kept))
    return with_many_strata(blocks.noted(*notes), names, codes)


def with_many_strata(blocks: Blocks, columns: Sequence[str], codes: Ints) -> Blocks:
    """Collective."""
    blocks.refuse(codes == NO_LABEL, ", ".join(columns), "is missing or unknown", "Correct the file.")
    require_one_padding(", ".join(columns), codes, blocks.comm)
    schema = replace(blocks.schema, strata=None, many_strata=True)
    return replace(blocks, schema=schema, strata=label_keys(codes)).with_options(strata=tuple(columns))


def _term_labels(term: Term, values: Floats) -> list[str]:
    return [term.levels[int(value)] if term.levels else f"{value + 0.0:.15g}" for value in values]


def _dataset_labels(values: Array, names: Sequence[Stratum] | None) -> list[Stratum]:
    """Numbers or strings, which are positions if the file's schema has `names`. A missing one is the empty stratum."""
    if values.dtype.kind in "OS":
        texts = [value.decode(errors="replace").strip() for value in values]
        return [() if text in ("", "NA") else (text,) for text in texts]
    if names:
        return [names[int(value)] if float(value) in range(len(names)) else () for value in values]
    return [(f"{value:.15g}",) if np.isfinite(value) else () for value in values]


def _with_strata(blocks: Blocks, columns: Sequence[str], pieces: Sequence[Labelled]) -> Blocks:
    """From the strata of this rank's rows, in consecutive pieces. Collective."""
    counts = Counter[Stratum]()
    for strata, codes in pieces:
        counts.update(dict(zip(strata, np.bincount(codes, minlength=len(strata)).tolist(), strict=True)))
    counts = sum(blocks.comm.collect(counts), Counter[Stratum]())
    counts.pop((), None)
    present, position = merged_strata(counts)
    found = [np.array([position.get(stratum, -1) for stratum in strata], np.int64)[codes] for strata, codes in pieces]
    positions = np.concatenate([np.empty(0, np.int64), *found])
    blocks.refuse(positions < 0, "stratum", "is missing or unknown", "Correct the file.")
    schema = replace(blocks.schema, strata=present, options=replace(blocks.schema.options, strata=tuple(columns)))
    return replace(blocks, schema=schema, strata=positions)
