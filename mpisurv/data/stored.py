"""The vectors of HDF5 data that say how the rows were drawn: where each one is, and whether it can be right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpisurv.arrays import Array, Bools, Floats, Ints
from mpisurv.data.blocks import Blocks
from mpisurv.data.census import Census
from mpisurv.data.hdf5 import Header, StoredRows
from mpisurv.data.labels import NO_LABEL, crossed_codes, label_codes
from mpisurv.data.term_values import term_values
from mpisurv.data.validation import impossible_weights, missing_remedy, weight_fault, weightless
from mpisurv.design.levels import Stratum
from mpisurv.design.names import find_column, folded_name, list_items
from mpisurv.design.options import LABEL_ROLES, ROW_ROLES, TableOptions, inherited_roles, lacking_offset
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, counted
from mpisurv.wording import command, option


class Place(NamedTuple):
    name: str  # as the user knows the column
    dataset: str | None = None  # None if it is a term of x


class Labels(NamedTuple):
    codes: Ints
    text: Callable[[int], str]  # of a row


@dataclass(frozen=True)
class Stored:
    """This rank's rows of the files, all of them, for reading anything besides the covariates."""

    headers: Sequence[Header]
    offered: Schema
    rows: Blocks
    in_terms: Callable[[Schema], Blocks]  # the same rows, with other covariates

    @property
    def listed_strata(self) -> list[Sequence[Stratum] | None]:
        """Those of each part's file."""
        return [self.headers[part.block if part.file else 0].schema.strata for part in self.rows.parts]

    def pieces(self, dataset: str, kept: Bools | slice = slice(None)) -> list[Array]:
        """One for each part. Sites may store it as different types."""
        return [
            part.rows.vector(dataset)[kept if isinstance(kept, slice) else kept[span]]
            for part, span in self.rows.spans()
            if isinstance(part.rows, StoredRows)
        ]

    def numbers(self, dataset: str) -> Array:
        return np.concatenate([np.empty(0, bool if dataset == "event" else float), *self.pieces(dataset)])

    def labels(self, place: Place) -> Labels:
        """Collective."""
        if place.dataset is None:
            term, values = self._term(place.name)
            return Labels(
                term_codes(term, values),
                lambda row: term.levels[int(values[row])] if term.levels else _label_at([values], row),
            )
        pieces = self.pieces(place.dataset)
        if place.dataset == "stratum":
            codes = list(map(stratum_codes, pieces, self.listed_strata))
        else:
            codes = [label_codes(place.name, piece) for piece in pieces]
        return Labels(np.concatenate([np.empty(0, np.int64), *codes]), lambda row: _label_at(pieces, row))

    def quantity(self, place: Place) -> Floats:
        """Collective."""
        if place.dataset:
            return self.numbers(place.dataset)
        term, values = self._term(place.name)
        if term.levels:
            raise InputError(f"Column {place.name!r} holds labels, and its role needs numbers.")
        return values

    def _term(self, name: str) -> tuple[Term, Floats]:
        [found] = term_values(self.in_terms(self.offered.keeping([name])), [name])
        return found


def term_codes(term: Term, values: Floats) -> Ints:
    """From a term's values, or the positions of its levels."""
    if not term.levels:
        return label_codes(term.name, values)
    positions = np.nan_to_num(values, nan=len(term.levels)).astype(np.int64)
    return np.append(np.arange(len(term.levels)), NO_LABEL)[positions]


def stratum_codes(values: Array, listed: Sequence[Stratum] | None) -> Ints:
    """From /stratum, which holds positions if its file has `listed` strata."""
    if not listed or values.dtype.kind in "OS":
        return label_codes("stratum", values)
    codes = crossed_codes([label_codes("stratum", np.array(levels)) for levels in zip(*listed, strict=False)])
    is_position = (values >= 0) & (values < len(listed))
    return np.append(codes, NO_LABEL)[np.where(is_position, values, len(listed)).astype(np.int64)]


def own_places(header: Header) -> dict[str, Place]:
    """The roles that a file gives its datasets."""
    return {
        role: Place(getattr(header.schema.options, role) or dataset, dataset)
        for role, dataset in ROW_ROLES.items()
        if dataset in header.datasets
    }


def places_of_roles(
    headers: Sequence[Header], offered: Schema, given: TableOptions, like: Schema | None, outcomes: bool, source: str
) -> dict[str, Place]:
    """By role: those that are given, or else the file's own, or else those of the model that it is read `like`."""
    choices = {role: _choices(role, headers, offered) for role in ROW_ROLES}

    def find(role: str, name: str) -> Place:
        return choices[role][find_column(name, choices[role], source)]

    named = {role: find(role, name) for role, name in given.row_roles.items()}
    excluded = set(map(folded_name, list_items(given.exclude, choices["cluster"])))
    own = {role: place for role, place in own_places(headers[0]).items() if folded_name(place.name) not in excluded}
    if outcomes and {"weights", "counts"} <= own.keys():
        raise InputError(f"{source} has both /weight and /count. Leave one out, as by {option('exclude', 'count')}.")
    if own.get("counts", 0) == named.get("weights") or own.get("weights", 0) == named.get("counts"):
        own = {role: place for role, place in own.items() if role not in ("weights", "counts")}  # it has the other role
    places = own | named
    if like:
        offset = _offset_place(like.options.offset, named.get("offset"), own.get("offset"), choices["offset"], source)
        places = {role: place for role, place in places.items() if role != "offset"}
        chosen = replace(given, **{role: places[role].name for role in places if outcomes})  # type: ignore[arg-type]
        inherited = inherited_roles(like.options, chosen, choices.__getitem__)
        places |= {role: find(role, name) for role, name in inherited.items() if role not in (*places, "offset")}
        places |= {"offset": offset} if offset else {}
    return {role: place for role, place in places.items() if outcomes or role == "offset"}


def _choices(role: str, headers: Sequence[Header], offered: Schema) -> dict[str, Place]:
    """What could have this role, by name. Of two with the same name, the later is meant."""
    options, own = headers[0].schema.options, own_places(headers[0])
    in_all = frozenset.intersection(*(header.datasets | header.spare for header in headers))
    alike = next(roles for roles in (LABEL_ROLES, ("weights", "counts"), ("offset",)) if role in roles)
    places = [Place(ROW_ROLES[role], ROW_ROLES[role]), *(own[other] for other in alike if other in own)]
    if role == "cluster":
        places += [Place(options.id or "id", "id"), Place(",".join(options.strata) or "stratum", "stratum")]
    places = [place for place in places if place.dataset in in_all]
    places += [*map(Place, offered.names), *([own[role]] if role in own else [])]
    return {place.name: place for place in places}


def _offset_place(
    fitted: str | None, named: Place | None, own: Place | None, choices: dict[str, Place], source: str
) -> Place | None:
    """For a model's new rows. An offset that was converted under another name serves only if it is `named`."""
    if named or not fitted:
        return named
    if folded_name(fitted) in map(folded_name, choices):
        return choices[find_column(fitted, choices, source)]
    if own and own.name == own.dataset:
        return own
    raise lacking_offset(fitted, source)


def weighed_rows(stored: Stored, places: Mapping[str, Place]) -> tuple[Blocks, Bools | slice, dict[str, Array]]:
    """The rows that weigh anything, where they lie among all, and any weights or counts by dataset. Collective."""
    rows = stored.rows.with_options(**{role: places[role].name if role in places else None for role in ROW_ROLES})
    role = next((role for role in ("weights", "counts") if role in places), None)
    if role is None:
        return rows, slice(None), {}
    name, weight = places[role].name, stored.quantity(places[role])
    rows.refuse(~np.isfinite(weight), name, "is missing or infinite", missing_remedy(role, can_drop=False))
    for amiss, bad in impossible_weights(weight, role).items():
        rows.refuse(bad, name, *weight_fault(amiss, role))
    kept = weight > 0
    zeros = rows.comm.count(np.count_nonzero(~kept))
    if not zeros:
        return rows, slice(None), {ROW_ROLES[role]: weight}
    if zeros == rows.sample.rows:
        raise InputError(f"No rows are left: {counted(zeros, 'row')} {weightless(name)}.")
    left_out = dict(rows.sample.left_out)
    left_out[weightless(name)] = left_out.get(weightless(name), 0) + zeros
    rows = replace(rows, sample=replace(rows.sample, left_out=left_out))
    return rows.select(kept), kept, {ROW_ROLES[role]: weight[kept]}


def drawn_vectors(
    stored: Stored, places: Mapping[str, Place], rows: Blocks, kept: Bools | slice
) -> tuple[dict[str, Array], Callable[[int], str]]:
    """The other vectors of the `kept` rows, by dataset; and what a row's survey stratum is called. Collective."""
    vectors: dict[str, Array] = {}
    if "offset" in places:
        vectors["offset"] = stored.quantity(places["offset"])[kept]
        remedy = missing_remedy("offset", can_drop=False)
        rows.refuse(~np.isfinite(vectors["offset"]), places["offset"].name, "is missing or infinite", remedy)
    labels = {role: stored.labels(places[role]) for role in LABEL_ROLES if role in places}
    for role, (codes, _) in labels.items():
        vectors[ROW_ROLES[role]] = codes[kept]
        rows.refuse(codes[kept] == NO_LABEL, places[role].name, "is missing", missing_remedy(role, can_drop=False))
    if "survey_strata" not in labels:
        return vectors, str

    strata, text = labels["survey_strata"]
    clusters = labels["cluster"].codes if "cluster" in labels else None
    counts = np.zeros(len(strata))
    if _has_census(stored.headers, places):
        counts = stored.numbers("survey_units")
        is_whole = counts[kept] % 1 == 0
        rows.refuse(~(is_whole & (counts[kept] > 0)), "survey_units", "is no count of units", "Correct the file.")
    vectors["survey_units"] = Census.of(strata, clusters, rows.comm, np.nan_to_num(counts)).sizes_of(strata[kept])
    return vectors, lambda row: text(int(np.arange(len(strata))[kept][row]))


def _has_census(headers: Sequence[Header], places: Mapping[str, Place]) -> bool:
    """Whether the files have counted the very units that are now in use."""
    own = {role: ROW_ROLES[role] for role in LABEL_ROLES if ROW_ROLES[role] in headers[0].datasets}
    in_use = {role: places[role].dataset for role in LABEL_ROLES if role in places}
    return own == in_use and all("survey_units" in header.datasets for header in headers)


def census_warnings(headers: Sequence[Header], places: Mapping[str, Place]) -> list[str]:
    lacks_rows = any(header.left_out.keys() - {"empty"} for header in headers)
    if "survey_strata" not in places or not lacks_rows or _has_census(headers, places):
        return []
    return [
        "Rows were left out before the survey's sampling units were counted, so the errors may be too small. "
        f"Give {option('survey_strata')} and any {option('cluster')} to {command('convert')}."
    ]


def _label_at(pieces: Sequence[Array], row: int) -> str:
    for piece in pieces:
        if row < len(piece):
            return piece[row].decode(errors="replace") if piece.dtype.kind in "OS" else f"{piece[row]:.15g}"
        row -= len(piece)
    raise IndexError(row)
