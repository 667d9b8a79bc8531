"""Finding each row's stratum in HDF5 data: in /stratum, or in columns of x."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpisurv.arrays import Array, Ints
from mpisurv.data import passes
from mpisurv.data.blocks import Blocks
from mpisurv.errors import InputError
from mpisurv.parallel.comm import Comm

MAX_STRATA = 1000
JOINER = ", "


def from_terms(source: Blocks) -> tuple[list[str], Ints]:
    """The combinations of all of this source's terms, and each row's position among them. Collective."""
    labels, codes = [""], np.zeros(len(source), np.int64)
    for name in source.schema.names:
        values, positions = passes.groups(source, name, MAX_STRATA)
        present, codes = _present(codes * len(values) + positions, source.comm)
        labels = [f"{labels[code // len(values)]}{JOINER}{values[code % len(values)]}" for code in present]
    return [label.removeprefix(JOINER) for label in labels], codes


def from_dataset(blocks: Blocks, stored: Sequence[Array]) -> tuple[list[str], Ints]:
    """Numbers or strings, which are positions if the schema lists the strata. Collective."""
    values: Array = np.concatenate(stored) if stored else np.empty(0)
    names = blocks.schema.strata
    if values.dtype.kind in "OS":
        values, missing = (np.char.decode(values.astype(np.bytes_), "utf-8", "replace"), np.zeros(len(values), bool))
    else:
        missing = ~np.isin(values, np.arange(len(names))) if names else ~np.isfinite(values)
    blocks.refuse(missing, "stratum", "is missing or unknown", "Correct the file.")
    present, codes = _present(values, blocks.comm)
    return [
        value if isinstance(value, str) else names[int(value)] if names else f"{value:.15g}" for value in present
    ], codes


def with_strata(blocks: Blocks, columns: Sequence[str], labels: Sequence[str], codes: Ints) -> Blocks:
    schema = replace(blocks.schema, strata=tuple(labels), options=replace(blocks.schema.options, strata=tuple(columns)))
    return replace(blocks, schema=schema, strata=codes)


def require_few_strata(count: int) -> None:
    if count > MAX_STRATA:
        raise InputError(f"There are more than {MAX_STRATA:,} strata, which is the limit.")


def _present(values: Array, comm: Comm) -> tuple[list[Any], Ints]:
    present = sorted({value for some in comm.collect(np.unique(values)[: MAX_STRATA + 1].tolist()) for value in some})
    require_few_strata(len(present))
    return present, np.searchsorted(present, values) if len(values) else np.empty(0, np.int64)
