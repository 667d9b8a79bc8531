"""What the columns mean. Data files and model files both store a `Schema`."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

from mpisurv.design.causes import POOLED, besides, plainly_censored
from mpisurv.design.images import ImageLayout
from mpisurv.design.levels import Stratum, stratum_label
from mpisurv.design.names import folded_name
from mpisurv.design.options import TableOptions
from mpisurv.design.terms import Design, Term, require_few_columns
from mpisurv.errors import InputError, listed
from mpisurv.wording import option, using

INTERCEPT = "intercept"
FORMAT_VERSIONS = (1, 2)  # of data files and model files
MAX_STRATA = 1000
# The options that format version 1 lacks.
LATER_OPTIONS = (
    "formula",
    "censored_value",
    "all_events",
    "last_seen",
    "missing_value",
    "keep_missing",
    "keep_extremes",
)
EVENT_NOTE = "The event is "  # how that note starts


class _Layout:
    """The names and places that follow from some terms. With 100,000 of them, it pays to work these out once."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.names = [term.name for term in terms]
        self.columns = [column for term in terms for column in term.columns]
        require_few_columns(len(self.columns))
        if INTERCEPT in map(str.casefold, self.names):
            raise InputError(
                f"The name {INTERCEPT!r} is reserved: every model has its own. "
                f"Rename that column, or leave it out{using('exclude')}."
            )
        for names in (self.names, self.columns):
            if len(set(names)) < len(names):
                repeated = next(name for name, count in Counter(names).items() if count > 1)
                raise InputError(f"The covariate {repeated!r} appears twice. Name each one once.")

    def __reduce__(self) -> tuple[type, tuple[tuple[Term, ...]]]:
        return _Layout, (self.terms,)

    @cached_property
    def spans(self) -> list[range]:
        edges = accumulate((len(term.columns) for term in self.terms), initial=0)
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def located(self) -> dict[str, tuple[Term, range]]:
        return dict(zip(self.names, zip(self.terms, self.spans, strict=True), strict=True))


@dataclass(frozen=True)
class Schema:
    terms: tuple[Term, ...]
    options: TableOptions = field(default_factory=TableOptions)
    strata: tuple[Stratum, ...] | None = None
    image: ImageLayout | None = None
    censored: tuple[str, ...] = ()  # the codes of the event's column that count as censored
    ranges: tuple[tuple[float, float], ...] | None = None  # in a model: of each stored column, in its fit's rows
    design: Design | None = None  # if the terms are built from other, stored ones
    many_strata: bool = False  # whether there are too many to list, and so to have a baseline each
    causes: tuple[str, ...] = ()  # the competing events that the rows' outcomes, and so a model, tell apart
    codes: tuple[str, ...] = ()  # all besides the event's, unless there is just one and it is censoring
    causes_unclear: bool = False  # whether none of several codes is plainly censoring, so that all count as censored
    sites: Term | None = None  # in a model of images: their column, with the sites that have an intercept each
    _layout: _Layout = field(default=_Layout(()), compare=False, repr=False)  # a field, so that `replace` hands it on

    def __post_init__(self) -> None:
        if self._layout.terms is not self.terms:
            object.__setattr__(self, "_layout", _Layout(self.terms))

    @property
    def names(self) -> list[str]:
        """Like the `columns` and the `spans`, it is shared, and must not be changed."""
        return self._layout.names

    @property
    def columns(self) -> list[str]:
        return self._layout.columns

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def spans(self) -> list[range]:
        """The positions of each term's columns."""
        return self._layout.spans

    @cached_property
    def basis_columns(self) -> frozenset[str]:
        """Those whose coefficients mean something only together, as a spline's do."""
        return frozenset(column for term in self.terms if term.is_basis for column in term.columns)

    @property
    def located(self) -> dict[str, tuple[Term, range]]:
        """Each term and its span, by name."""
        return self._layout.located

    @property
    def stored(self) -> Self:
        """That of the rows from which the terms are built."""
        return replace(self, terms=self.design.variables, design=None) if self.design else self

    @property
    def column_terms(self) -> list[int]:
        """The position of each column's term."""
        return [index for index, span in enumerate(self.spans) for _ in span]

    @property
    def is_stratified(self) -> bool:
        return bool(self.strata or self.many_strata)

    @property
    def stratum_labels(self) -> list[str]:
        return [stratum_label(stratum) for stratum in self.strata or ()]

    @property
    def other_codes(self) -> tuple[str, ...]:
        """All that are known besides the event's."""
        return self.codes or self.censored

    def with_codes(self, codes: Sequence[str], censored: Sequence[str] | None, causes: Sequence[str] = ()) -> Self:
        """`censored` is None if that is unclear."""
        counted = tuple(codes if censored is None else censored)
        kept = tuple(codes) if len(codes) > 1 or len(counted) < len(codes) else ()
        return replace(self, codes=kept, censored=counted, causes=tuple(causes), causes_unclear=censored is None)

    @property
    def has_lost_causes(self) -> bool:
        """Whether it is from a file of format version 1, which stored as censored some codes that may compete."""
        is_several = len(self.censored) > 1 and bool(self.options.event_value)
        return is_several and not self.codes and not all(map(plainly_censored, self.censored))

    def require_causes(self, of_model: bool = False) -> None:
        """For anything that is an absolute risk. No option that is given later can mend the schema of a model."""
        if not self.causes_unclear:
            return
        flag = option("censored_value")
        why = (
            f"column {self.options.event_column!r} holds {listed(self.codes)}, and none plainly means censored. "
            "An absolute risk depends on which are censored and which compete."
        )
        if of_model:
            raise InputError(f"Fit the model again, naming the censored codes with {flag}. Besides its event, {why}")
        raise InputError(f"Besides the event, {why} Name the censored ones with {flag}.")

    def event_note(self, events: Sequence[str]) -> str:
        note = f"{EVENT_NOTE}{self.options.event_column} = {' or '.join(events)}"
        if self.censored:
            note += f"; rows with {listed(self.censored)} count as censored"
        if self.causes:
            named = besides(self.causes, [POOLED])
            note += f"; {listed(named)} {'competes' if len(named) == 1 else 'compete'} with the event"
        if POOLED in self.causes:
            note += f", as do the rarer codes, which are pooled as {POOLED!r}"
        if self.causes_unclear:
            note += f". Some may be competing events, so absolute risks need {option('censored_value')}"
        if self.has_lost_causes:
            note += (
                ". A file of format version 1 does not tell them apart. If one is a competing event, 1 - survival "
                "overstates the absolute risk: convert the table again, and fit any model again"
            )
        return note + "."

    @property
    def risk_warnings(self) -> list[str]:
        """For predictions of absolute risk."""
        return [self.event_note(self.options.event_value)] if self.has_lost_causes else []

    @property
    def image_shape(self) -> tuple[int, ...]:
        if self.image is None:
            raise InputError("These data have no images. Give a table with --images, here or to `mpisurv convert`.")
        return self.image.shape

    def site_column(self, offered: Iterable[str]) -> tuple[str, ...]:
        """Its name among these, if they have it. New rows' sites are read as strata are."""
        wanted = self.sites and folded_name(self.sites.name)
        return tuple(name for name in offered if folded_name(name) == wanted)[:1]

    def keeping(self, names: Sequence[str]) -> Self:
        """The schema of these terms alone, in this order."""
        terms = self.terms if names == self.names else tuple(self.located[name][0] for name in names)
        return replace(self, terms=terms, ranges=None)

    def designed(self, design: Design) -> Self:
        return replace(self, terms=design.terms, design=design)

    @property
    def format_version(self) -> int:
        """The first version of the files that can hold it. An earlier reader would misread or refuse anything more."""
        options = self.options
        has_later_options = any(getattr(options, name) for name in LATER_OPTIONS) or len(options.event_value) > 1
        is_later = has_later_options or options.row_roles or self.design or self.many_strata or self._has_unclear_strata
        has_later_images = self.sites or (self.image and self.image.format_version > 1)
        return 2 if is_later or has_later_images or self.codes or self.causes else 1

    @property
    def _has_unclear_strata(self) -> bool:
        """Whether one text for each, with ", " between its levels, could be parted in more ways than one."""
        return any(", " in level for stratum in self.strata or () if len(stratum) > 1 for level in stratum)

    def to_json(self) -> str:
        """Options that were not given are left out, and one event value, or a stratum if it can be, is no list."""
        options = {name: value for name, value in asdict(self.options).items() if value}
        if len(self.options.event_value) == 1:
            [options["event_value"]] = self.options.event_value
        strata = self.strata if self._has_unclear_strata else self.stratum_labels or None
        return json.dumps(
            {
                "terms": [{"name": term.name, "levels": term.levels} for term in self.stored.terms],
                "options": options,
                "strata": strata,
                "image": self.image and self.image.to_dict(),
                "censored": self.censored,
                "ranges": self.ranges,
                "design": self.design and self.design.to_dict(),
                "many_strata": self.many_strata,
                "causes": self.causes,
                "codes": self.codes,
                "causes_unclear": self.causes_unclear,
                "sites": self.sites and asdict(self.sites),
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text, object_hook=_with_tuples)
        terms = tuple(Term(**term) for term in stored["terms"])
        given = stored.get("options", {})
        values = given.pop("event_value", None) or ()
        options = TableOptions(**given, event_value=(values,) if isinstance(values, str) else values)
        strata = _strata(stored.get("strata") or (), len(options.strata))
        image = stored.get("image") and ImageLayout.from_dict(stored["image"])
        optional = ("censored", "ranges", "many_strata", "causes", "codes", "causes_unclear")
        sites = Term(**stored["sites"]) if stored.get("sites") else None
        plain = {name: stored[name] for name in optional if name in stored}
        schema = cls(terms, options, strata or None, image, sites=sites, **plain)
        return schema.designed(Design.from_dict(terms, stored["design"])) if stored.get("design") else schema


def _strata(stored: Sequence[str | list[str]], columns: int) -> tuple[Stratum, ...]:
    """Those of several columns may each be one text, with ", " between its levels. It stays so if that is unclear."""
    parted = [each.split(", ") if isinstance(each, str) else each for each in stored]
    if all(len(each) == columns for each in parted):
        return tuple(map(tuple, parted))
    return tuple((each,) if isinstance(each, str) else tuple(each) for each in stored)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
