"""Which columns of X are covariates, and their levels. Every rank comes to the same answer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.strata import JOINER, require_few_strata
from mpisurv.design.options import TableOptions
from mpisurv.design.schema import MAX_COLUMNS, MISSING_LEVEL, Schema, Term, too_many_columns
from mpisurv.errors import InputError, listed
from mpisurv.estimators.columns import FLAGS, Column, as_number
from mpisurv.estimators.frames import IMAGE, Frame
from mpisurv.parallel.comm import Comm
from mpisurv.sequential.estimation import TooEarly
from mpisurv.tables.encoding import ALMOST_A_NUMBER, MAX_LEVELS, SPREADSHEET_ERROR, coding_of, doubt_about, meaning


def covariate_roles(x: Frame, options: TableOptions, images: bool) -> TableOptions:
    """The options, with X's own names for the covariates, the strata and any identifier."""
    if not images and x.names == [IMAGE]:
        raise InputError("X has more than two dimensions, which only TraceRegression takes.")
    baselines = {x.find(name): level for name, level in options.baselines.items()}
    categorical, strata = (*map(x.find, options.categorical), *baselines), tuple(map(x.find, options.strata))
    offered = [name for name in x.names if name not in strata and not (images and name.casefold() == IMAGE)]
    covariates = offered if options.covariates is None else [x.find(name) for name in options.covariates]
    unclaimed = {name.casefold(): name for name in offered if name not in (*categorical, *(options.covariates or ()))}
    identifier = unclaimed.get("id")
    outcome = {name.casefold() for name in (options.time, options.event, options.entry, "entry") if name}
    if leaked := [name for name in (*covariates, *strata) if name.casefold() in outcome]:
        raise InputError(f"X has {listed(leaked)}, which belongs to the outcome. It goes in y alone.")
    if len(covariates) > MAX_COLUMNS:
        raise too_many_columns(len(covariates))
    covariates = [name for name in covariates if name != identifier]
    return replace(
        options,
        id=identifier,
        covariates=tuple(covariates),
        categorical=categorical,
        strata=strata,
        baseline=tuple(map("=".join, baselines.items())),
        missing_level=tuple(name for name in map(x.find, options.missing_level) if name in covariates),
    )


def label_counts(column: Column, name: str, comm: Comm) -> Counter[str]:
    """Of all ranks' rows. Collective."""
    present, counts = np.unique(column.values[~column.missing], return_counts=True)
    if not comm.any(len(present) > MAX_LEVELS):
        total = _added(dict(zip(column.levels(), counts.tolist(), strict=True)), comm)
        if failed := [label for label in total if re.fullmatch(SPREADSHEET_ERROR, label)]:
            raise InputError(f"Column {name!r} holds a spreadsheet's error, {listed(failed)}. Correct those cells.")
        if len(total) <= MAX_LEVELS:
            return total
    raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} different values, too many for labels.")


def is_categorical(name: str, column: Column, rows: Blocks) -> bool:
    """Words are labels. Numbers with a stray word, or stored as text, never are unasked. Collective."""
    comm, options, known = rows.comm, rows.schema.options, not column.missing.all()
    has_text = known and column.labels is not None
    found = comm.collect((column.order is not None, has_text, known and not has_text))
    declared, text, numeric = map(any, zip(*found, strict=True))
    if declared or name in options.categorical:
        return True
    if not text:
        if name in options.missing_level:
            raise InputError(f"`missing_level` is for labels. If {name!r} holds labels, name it in `categorical`.")
        return False
    words = set(column.levels() if has_text else ()) - set(FLAGS)
    if numeric or comm.any(any(np.isfinite(as_number(word)) or re.fullmatch(ALMOST_A_NUMBER, word) for word in words)):
        remedy = "Convert it to numbers or, if its values are labels, name it in `categorical`."
        numbers_of(column, name, rows, remedy)
        raise InputError(f"Column {name!r} holds numbers stored as text. {remedy}")
    return True


def categorised(name: str, column: Column, baseline: str | None, comm: Comm) -> tuple[Column, list[str]]:
    """The column with all ranks' levels as its labels, the baseline first; and notes. Collective.

    They come in the order that the user gave their categories, or else sorted. A missing cell has its own, the last.
    """
    counts = label_counts(column, name, comm)
    coding = coding_of(counts)
    order = next((order for order in comm.collect(column.order) if order and set(counts) <= set(order)), None)
    levels = sorted(coding.levels, key=order.index) if order else list(coding.levels)
    levels = [level for level in levels if level != MISSING_LEVEL]
    levels += [MISSING_LEVEL] * (comm.any(column.missing.any()) or MISSING_LEVEL in counts)
    if baseline is not None:
        levels.sort(key=lambda level: (level != baseline, meaning(level) != meaning(baseline)))
    codes = {level: code for code, level in enumerate(levels)}
    recoded = np.array([*(codes[coding.level_of[label]] for label in counts), codes.get(MISSING_LEVEL, 0)])
    return Column(recoded[column.positions(list(counts))], tuple(levels), column.order), coding.notes(name)


def require_plausible(each: Term, confirmed: bool, rows: Blocks) -> None:
    """These are faults that more rows could cure."""
    levels, count, baseline = each.levels or (), rows.sample.rows, rows.schema.options.baselines.get(each.name)
    if not confirmed and (doubt := doubt_about(each.name, levels, count)):
        raise TooEarly(doubt)
    if baseline is not None and meaning(levels[0]) != meaning(baseline):
        raise TooEarly(f"The baseline {baseline!r} is no level of {each.name!r}, which has {listed(levels)}.")


def numbers_of(column: Column, name: str, rows: Blocks, remedy: str = "Correct those cells.") -> Floats:
    """Collective."""
    numbers = column.numbers()
    words = np.zeros(len(numbers), bool) if column.labels is None else ~(np.isfinite(numbers) | column.missing)
    if quoted := [word for word in rows.comm.collect(column[words].texts()[0] if words.any() else "") if word]:
        rows.refuse(words, name, f"holds a word, such as {quoted[0][:40]!r},", remedy)
    return numbers


def encoded(schema: Schema, columns: Sequence[Column], rows: Blocks) -> Floats:
    """The matrix x, from one column for each term, `categorised` if it has levels. Collective."""
    x = np.empty((len(rows), len(schema.columns)))
    for each, span, column in zip(schema.terms, schema.spans, columns, strict=True):
        if each.levels is None:
            x[:, span.start] = numbers_of(column, each.name, rows)
        else:
            x[:, span.start : span.stop] = column.values[:, None] == np.arange(1, len(each.levels))
    return x


def strata_of(columns: dict[str, Column], comm: Comm) -> tuple[list[str], Ints]:
    """The combinations of these columns' values, and each row's position among them. Collective."""
    for name, column in columns.items():
        label_counts(column, name, comm)  # which refuses a continuous one quickly
    joined = [JOINER.join(texts) for texts in zip(*(column.texts() for column in columns.values()), strict=True)]
    coding = coding_of(_added(Counter(joined), comm))
    require_few_strata(len(coding.levels))
    codes = {label: coding.levels.index(level) for label, level in coding.level_of.items()}
    return list(coding.levels), np.array([codes[label] for label in joined], np.int64)


def _added(counts: dict[str, int], comm: Comm) -> Counter[str]:
    return sum(map(Counter, comm.collect(counts)), Counter[str]())
