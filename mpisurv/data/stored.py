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
from mpisurv.data.spellings import spelled_codes
from mpisurv.data.term_values import term_values
from mpisurv.data.validation import impossible_weights, missing_remedy, weight_fault, weightless
from mpisurv.design.levels import Stratum, are_codes
from mpisurv.design.names import find_column, folded_name, list_items
from mpisurv.design.options import LABEL_ROLES, ROW_ROLES, TableOptions, inherited_roles, lacking_offset
from mpisurv.design.schema import Schema
from mpisurv.design.terms import Term
from mpisurv.errors import InputError, counted
from mpisurv.wording import command, option


class Place(NamedTuple):
    """Where a column is in the files."""

    name: str  # as the user knows the column
    dataset: str | None = None  # None if it is a term of x


class Labels(NamedTuple):
    """A column of clusters or strata."""

    codes: Ints  # of each row, and the same for a label on every rank
    text: Callable[[int], str]  # of a row
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Stored:
    """This rank's rows of the files, all of them, for reading anything besides the covariates."""

    headers: Sequence[Header]
    offered: Schema  # every term that the files have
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
        """As floats; but events stay as narrow as they are stored."""
        narrowest = np.empty(0, bool if dataset == "event" else float)
        parts = [part.rows for part in self.rows.parts if isinstance(part.rows, StoredRows)]
        if self.rows.sample.sites or not parts:
            return np.concatenate([narrowest, *self.pieces(dataset)])
        # The blocks of one file follow each other, so one read does, and no copy.
        values = replace(parts[0], span=range(parts[0].span.start, parts[-1].span.stop)).vector(dataset)
        return values.astype(np.result_type(narrowest, values), copy=False)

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
            codes, notes = self.stratum_codes(pieces)
        else:
            coded = [header for header in self.headers if header.warnings is not None and place.dataset == "cluster"]
            codes, notes = spelled_codes(place.name, pieces, self.rows.comm, _is_cased(place.name, coded))
        return Labels(codes, lambda row: _label_at(pieces, row), notes)

    def stratum_codes(self, pieces: Sequence[Array]) -> tuple[Ints, list[str]]:
        """From each part's values of /stratum, which are positions if its file lists strata; and notes. Collective."""
        coded = [header for header in self.headers if header.warnings is not None and header.schema.many_strata]
        names = self.offered.options.strata or ("stratum",)
        columns = zip(*(stratum for header in self.headers for stratum in header.schema.strata or ()), strict=False)
        is_known_cased = [are_codes(set(labels)) for labels in columns] + [False] * len(names)
        cased = [_is_cased(name, coded, known) for name, known in zip(names, is_known_cased, strict=False)]
        values = [_listed_codes(piece, listed, cased) for piece, listed in zip(pieces, self.listed_strata, strict=True)]
        return spelled_codes(", ".join(names), values, self.rows.comm, any(cased))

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


def _is_cased(name: str, coded: Sequence[Header], known: bool = False) -> bool:
    """Whether letter case matters in a column. The files that hold its codes, and not its labels, must agree."""
    found = {folded_name(name) in map(folded_name, header.cased) for header in coded}
    if known:
        found.add(True)
    if len(found) > 1:
        raise InputError(
            f"Letter case tells the labels of {name!r} apart at some sites, and not at others. "
            f"Convert them together, with {option('site')}."
        )
    return True in found


def _listed_codes(values: Array, listed: Sequence[Stratum] | None, cased: Sequence[bool]) -> Array:
    """In place of positions among any `listed` strata."""
    if not listed or values.dtype.kind in "OS":
        return values
    columns = zip(zip(*listed, strict=False), cased, strict=False)
    codes = crossed_codes([label_codes("stratum", np.array(levels), is_cased) for levels, is_cased in columns])
    is_position = (values >= 0) & (values < len(listed))
    return np.append(codes, NO_LABEL)[np.where(is_position, values, len(listed)).astype(np.int64)]


def own_places(header: Header) -> dict[str, Place]:
    """The roles that a file gives its datasets."""
    return {
        role: Place(getattr(header.schema.options, role) or dataset, dataset)
        for role, dataset in ROW_ROLES.items()
        if dataset in header.datasets
    }


class RoleFinder:
    """Finds the place of each role's column. Without `outcomes`, only the offset has any use."""

    def __init__(self, headers: Sequence[Header], offered: Schema, source: str) -> None:
        self._stored = own_places(headers[0])
        self._source = source
        self._choices = {role: _choices(role, headers, offered) for role in ROW_ROLES}

    def for_fit(self, given: TableOptions, outcomes: bool) -> dict[str, Place]:
        """Those that are given, or else the file's own."""
        named = self._found(given.row_roles)
        own = self._own(given)
        if not outcomes:
            return {role: place for role, place in (own | named).items() if role == "offset"}
        if {"weights", "counts"} <= own.keys():
            raise InputError(
                f"{self._source} has both /weight and /count. Leave one out, as by {option('exclude', 'count')}."
            )
        for role, other in (("weights", "counts"), ("counts", "weights")):
            if role in named and own.get(other) == named[role]:
                del own[other]
        return own | named

    def for_model(self, given: TableOptions, fitted: TableOptions, outcomes: bool) -> dict[str, Place]:
        """Those of a fit, or else the model's. There is an offset just if the model has one."""
        places = {role: place for role, place in self.for_fit(given, outcomes).items() if role != "offset"}
        chosen = replace(given, **{role: place.name for role, place in places.items()})  # type: ignore[arg-type]
        inherited = inherited_roles(fitted, chosen, self._choices.__getitem__)
        if outcomes:
            places |= self._found({role: name for role, name in inherited.items() if role not in (*places, "offset")})
        if fitted.offset:
            places["offset"] = self._offset(given, fitted.offset)
        return places

    def _offset(self, given: TableOptions, fitted: str) -> Place:
        """One that was converted under another name than the model's serves only if it is given."""
        if given.offset or folded_name(fitted) in map(folded_name, self._choices["offset"]):
            return self._find("offset", given.offset or fitted)
        if (own := self._own(given).get("offset")) and own.name == own.dataset:
            return own
        raise lacking_offset(fitted, self._source)

    def _own(self, given: TableOptions) -> dict[str, Place]:
        excluded = set(map(folded_name, list_items(given.exclude, self._choices["cluster"])))
        return {role: place for role, place in self._stored.items() if folded_name(place.name) not in excluded}

    def _found(self, names: Mapping[str, str]) -> dict[str, Place]:
        return {role: self._find(role, name) for role, name in names.items()}

    def _find(self, role: str, name: str) -> Place:
        return self._choices[role][find_column(name, self._choices[role], self._source)]


def _choices(role: str, headers: Sequence[Header], offered: Schema) -> dict[str, Place]:
    """What could have this role, by name. Of two with the same name, the later is meant."""
    options = headers[0].schema.options
    own = own_places(headers[0])
    in_all = frozenset.intersection(*(header.datasets | header.spare for header in headers))
    alike = next(roles for roles in (LABEL_ROLES, ("weights", "counts"), ("offset",)) if role in roles)
    places = [Place(ROW_ROLES[role], ROW_ROLES[role]), *(own[other] for other in alike if other in own)]
    if role == "cluster":
        places += [Place(options.id or "id", "id"), Place(",".join(options.strata) or "stratum", "stratum")]
    places = [place for place in places if place.dataset in in_all]
    places += map(Place, offered.names)
    if role in own:
        places.append(own[role])
    return {place.name: place for place in places}


def weighed_rows(stored: Stored, places: Mapping[str, Place]) -> tuple[Blocks, Bools | slice, dict[str, Array]]:
    """The rows that weigh anything, where they lie among all, and any weights or counts by dataset. Collective."""
    rows = stored.rows.with_options(**{role: places[role].name if role in places else None for role in ROW_ROLES})
    role = next((role for role in ("weights", "counts") if role in places), None)
    if role is None:
        return rows, slice(None), {}
    name = places[role].name
    weight = stored.quantity(places[role])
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
) -> tuple[dict[str, Array], Callable[[int], str], list[str]]:
    """The other vectors of the `kept` rows, by dataset; the name of a row's survey stratum; and notes. Collective."""
    vectors: dict[str, Array] = {}
    if "offset" in places:
        vectors["offset"] = stored.quantity(places["offset"])[kept]
        remedy = missing_remedy("offset", can_drop=False)
        rows.refuse(~np.isfinite(vectors["offset"]), places["offset"].name, "is missing or infinite", remedy)
    labels = {role: stored.labels(places[role]) for role in LABEL_ROLES if role in places}
    notes = [note for each in labels.values() for note in each.notes]
    for role, (codes, *_) in labels.items():
        vectors[ROW_ROLES[role]] = codes[kept]
        rows.refuse(codes[kept] == NO_LABEL, places[role].name, "is missing", missing_remedy(role, can_drop=False))
    if "survey_strata" not in labels:
        return vectors, str, notes

    strata, text, _ = labels["survey_strata"]
    clusters = labels["cluster"].codes if "cluster" in labels else None
    counts = np.zeros(len(strata))
    if _has_census(stored.headers, places):
        counts = stored.numbers("survey_units")
        is_whole = counts[kept] % 1 == 0
        rows.refuse(~(is_whole & (counts[kept] > 0)), "survey_units", "is no count of units", "Correct the file.")
    vectors["survey_units"] = Census.of(strata, clusters, rows.comm, np.nan_to_num(counts)).sizes_of(strata[kept])
    return vectors, lambda row: text(int(np.arange(len(strata))[kept][row])), notes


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
