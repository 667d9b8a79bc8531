"""Finding each row's stratum in HDF5 data: in /stratum, or in columns of x."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.design.levels import Stratum, merged_strata
from mpisurv.design.schema import MAX_STRATA, require_few_strata

Labelled = tuple[Sequence[Stratum], Ints]  # some strata, and each row's position among them


def from_terms(source: Blocks) -> Labelled:
    """The combinations of all of this source's terms. Collective."""
    strata: list[Stratum] = [()]
    codes = np.zeros(len(source), np.int64)
    for name in source.schema.names:
        labels, positions = passes.groups(source, name, MAX_STRATA)
        present, codes = np.unique(codes * len(labels) + positions, return_inverse=True)
        strata = [(*strata[code // len(labels)], labels[code % len(labels)]) for code in present[: MAX_STRATA + 1]]
        require_few_strata(len(strata))
    return strata, codes


def from_dataset(values: Array, names: Sequence[Stratum] | None) -> Labelled:
    """Numbers or strings, which are positions if the file's schema has `names`. A missing one is the empty stratum."""
    present, codes = np.unique(values, return_inverse=True)
    require_few_strata(len(present))
    strata: list[Stratum]
    if values.dtype.kind in "OS":
        texts = [value.decode(errors="replace").strip() for value in present]
        strata = [() if text in ("", "NA") else (text,) for text in texts]
    elif names:
        strata = [names[int(value)] if float(value) in range(len(names)) else () for value in present]
    else:
        strata = [(f"{value:.15g}",) if np.isfinite(value) else () for value in present]
    return strata, codes


def with_strata(blocks: Blocks, columns: Sequence[str], pieces: Sequence[Labelled]) -> Blocks:
    """From the strata of this rank's rows, in consecutive pieces. Collective."""
    counts = Counter[Stratum]()
    for strata, codes in pieces:
        counts.update(dict(zip(strata, np.bincount(codes, minlength=len(strata)).tolist(), strict=True)))
    counts = sum(blocks.comm.collect(counts), Counter[Stratum]())
    counts.pop((), None)
    require_few_strata(len(counts))
    present, position = merged_strata(counts)
    found = [np.array([position.get(stratum, -1) for stratum in strata], np.int64)[codes] for strata, codes in pieces]
    positions = np.concatenate([np.empty(0, np.int64), *found])
    blocks.refuse(positions < 0, "stratum", "is missing or unknown", "Correct the file.")
    schema = replace(blocks.schema, strata=present, options=replace(blocks.schema.options, strata=tuple(columns)))
    return replace(blocks, schema=schema, strata=positions)
