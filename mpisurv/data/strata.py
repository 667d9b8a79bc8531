"""Finding each row's stratum in HDF5 data: in /stratum, or in columns of x."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array, Bools, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.data.labels import NO_LABEL, crossed_codes, label_codes
from mpisurv.data.stored import Place, Stored
from mpisurv.design.keys import label_keys
from mpisurv.design.levels import Stratum, merged_strata
from mpisurv.design.schema import MAX_STRATA
from mpisurv.parallel.ranges import union

Labelled = tuple[Sequence[Stratum], Ints]  # some strata, and each row's position among them


def by_terms(blocks: Blocks, stored: Stored, kept: Bools | slice, names: Sequence[str], many: bool) -> Blocks:
    """With these terms' combinations as strata. The blocks are the `kept` ones of the stored rows. Collective."""
    codes = crossed_codes([stored.labels(Place(name)).codes[kept] for name in names])
    if many or union(codes, blocks.comm, MAX_STRATA) is None:
        return with_many_strata(blocks, names, codes)
    source = stored.in_terms(stored.offered.keeping(names))
    return _with_strata(blocks, names, [_from_terms(source if isinstance(kept, slice) else source.select(kept))])


def by_dataset(blocks: Blocks, stored: Stored, kept: Bools | slice, names: Sequence[str], many: bool) -> Blocks:
    """The same, with the strata of /stratum."""
    pieces = stored.pieces("stratum", kept)
    known = [stored.headers[part.block if part.file else 0].schema.strata for part in blocks.parts]
    codes = np.concatenate([np.empty(0, np.int64), *map(_dataset_codes, pieces, known)])
    if many or stored.offered.many_strata or union(codes, blocks.comm, MAX_STRATA) is None:
        return with_many_strata(blocks, names, codes)
    return _with_strata(blocks, names, list(map(_from_dataset, pieces, known)))


def with_many_strata(blocks: Blocks, columns: Sequence[str], codes: Ints) -> Blocks:
    """Collective."""
    blocks.refuse(codes == NO_LABEL, ", ".join(columns), "is missing or unknown", "Correct the file.")
    schema = replace(blocks.schema, strata=None, many_strata=True)
    return replace(blocks, schema=schema, strata=label_keys(codes)).with_options(strata=tuple(columns))


def _dataset_codes(values: Array, names: Sequence[Stratum] | None) -> Ints:
    if not names or values.dtype.kind in "OS":
        return label_codes("stratum", values)
    codes = crossed_codes([label_codes("stratum", np.array(levels)) for levels in zip(*names, strict=False)])
    is_position = (values >= 0) & (values < len(names))
    return np.append(codes, NO_LABEL)[np.where(is_position, values, len(names)).astype(np.int64)]


def _from_terms(source: Blocks) -> Labelled:
    """The combinations of all of this source's terms. Collective."""
    strata: list[Stratum] = [()]
    codes = np.zeros(len(source), np.int64)
    for name in source.schema.names:
        labels, positions = passes.groups(source, name, source.sample.rows)
        present, codes = np.unique(codes * len(labels) + positions, return_inverse=True)
        strata = [(*strata[code // len(labels)], labels[code % len(labels)]) for code in present]
    return strata, codes


def _from_dataset(values: Array, names: Sequence[Stratum] | None) -> Labelled:
    """Numbers or strings, which are positions if the file's schema has `names`. A missing one is the empty stratum."""
    present, codes = np.unique(values, return_inverse=True)
    strata: list[Stratum]
    if values.dtype.kind in "OS":
        texts = [value.decode(errors="replace").strip() for value in present]
        strata = [() if text in ("", "NA") else (text,) for text in texts]
    elif names:
        strata = [names[int(value)] if float(value) in range(len(names)) else () for value in present]
    else:
        strata = [(f"{value:.15g}",) if np.isfinite(value) else () for value in present]
    return strata, codes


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
