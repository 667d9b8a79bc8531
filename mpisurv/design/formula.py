"""The right-hand side of a formula, as R's `terms` reads it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from mpisurv.design.calls import read_call
from mpisurv.design.features import Factor, Feature, Spline, Value, names_in, variables_in
from mpisurv.design.names import find_column, folded_name
from mpisurv.design.syntax import Words
from mpisurv.errors import InputError
from mpisurv.wording import option

MAX_ORDER = 10  # features in one interaction
MAX_INTERACTIONS = 2000

TermSet = dict[frozenset[str], None]  # in order; each is the names of its features, and so the intercept is empty


@dataclass(frozen=True)
class Formula:
    products: tuple[tuple[Feature, ...], ...]  # main effects first, and then interactions by their order
    mentioned: list[str]  # every column that it names, even to remove it
    has_dot: bool

    @property
    def variables(self) -> list[str]:
        """The columns that it uses."""
        return variables_in(feature for product in self.products for feature in product)


def parse(text: str, columns: Iterable[str] = (), dot: Sequence[str] = ()) -> Formula:
    """A name is spelled as in `columns`, if it is there. A full stop stands for those in `dot`."""
    return _Parser(text, columns, dot).formula()


def formula_variables(
    texts: Sequence[str], offered: Collection[str], dot: Sequence[str], excluded: Collection[str], source: str
) -> list[str]:
    """As `used_variables`, once every name is shown to be a column."""
    for text in texts:
        for name in parse(text).mentioned:
            find_column(name, offered, source)
    return used_variables(texts, offered, dot, excluded)


def used_variables(
    texts: Sequence[str], offered: Collection[str], dot: Sequence[str], excluded: Collection[str]
) -> list[str]:
    """The columns that any of these formulas use, in the order in which they are offered."""
    used = list(dict.fromkeys(name for text in texts for name in parse(text, offered, dot).variables))
    for name in filter(excluded.__contains__, used):
        raise InputError(f"Column {name!r} is in both {option('formula')} and {option('exclude')}. Take it out of one.")
    position = {name: at for at, name in enumerate(offered)}
    return sorted(used, key=lambda name: position.get(name, 0))


def require_one_choice(formulas: Sequence[str], covariates: Sequence[str] | None) -> None:
    if formulas and covariates is not None:
        raise InputError(f"{option('formula')} takes the place of {option('covariates')}, so give only one of them.")


class _Parser:
    """By descent from the loosest sign to the tightest: + and -, then *, then :."""

    def __init__(self, text: str, columns: Iterable[str], dot: Sequence[str]) -> None:
        self._words = Words(text, self._column)
        self._dot = dot
        self._spellings: dict[str, list[str]] = {}
        for name in columns:
            self._spellings.setdefault(folded_name(name), []).append(name)
        self._features: dict[str, Feature] = {}  # in the order in which they first appear
        self._mentioned: list[str] = []
        self._named: set[str] = set()  # those of them that stand outside any call
        self._has_dot = False

    def formula(self) -> Formula:
        words = self._words
        words.take_sign("~")
        terms = self._sum()
        if words.next.kind != "end":
            raise words.unexpected("+, -, * or :")
        for name in self._spanned(terms):
            terms.pop(frozenset([name]), None)
        position = {name: at for at, name in enumerate(self._features)}
        ordered = (sorted(term, key=position.__getitem__) for term in sorted(terms, key=len) if term)
        products = tuple(tuple(self._features[name] for name in term) for term in ordered)
        return Formula(products, list(dict.fromkeys(self._mentioned)), self._has_dot)

    def _spanned(self, terms: TermSet) -> set[str]:
        """The columns that only a full stop brings in, and whose line is already in a spline or a factor of them."""
        alone = (feature for name, feature in self._features.items() if frozenset([name]) in terms)
        spanned = {each.expression for each in alone if isinstance(each, Spline | Factor)}
        return {name for name in spanned if isinstance(name, str)} - self._named

    def _sum(self) -> TermSet:
        words = self._words
        terms: TermSet = {}
        sign = words.take_sign("+", "-") or "+"
        while sign:
            start = words.next
            more = self._crossed()
            if sign == "+":
                terms |= more
                if any(len(term) > 1 for term in more):
                    self._require_few_interactions(sum(len(term) > 1 for term in terms))
            elif frozenset() in more:
                raise words.fault(start, "the intercept cannot be removed. Cox models have none to begin with.")
            else:
                for term in more:
                    terms.pop(term, None)
            sign = words.take_sign("+", "-") or ""
        return terms

    def _crossed(self) -> TermSet:
        terms = self._interaction()
        while self._words.take_sign("*"):
            more = self._interaction()
            terms = terms | more | self._products(terms, more)
        return terms

    def _interaction(self) -> TermSet:
        terms = self._operand()
        while self._words.take_sign(":"):
            terms = self._products(terms, self._operand())
        return terms

    def _products(self, left: TermSet, right: TermSet) -> TermSet:
        if frozenset() in left or frozenset() in right:
            raise self._words.fault(self._words.next, "what comes before this joins 1 to a term. Leave the 1 out.")
        self._require_few_interactions(len(left) * len(right) // 2)  # a:b may come again as b:a
        products = dict.fromkeys(one | other for one in left for other in right)
        if max(map(len, products), default=0) > MAX_ORDER:
            raise self._words.fault(self._words.next, f"an interaction may join at most {MAX_ORDER} things.")
        return products

    def _operand(self) -> TermSet:
        words = self._words
        start = words.next
        if words.take_sign("("):
            with words.nested():
                terms = self._sum()
            words.expect(")")
            return terms
        if start.kind == "number":
            if float(words.take().text) != 1:
                raise words.fault(
                    start, "a number is no term, and the intercept cannot be removed. Put arithmetic within I()."
                )
            return {frozenset(): None}
        if (start.kind, start.text) == ("name", "."):
            words.take()
            self._has_dot = True
            return self._main_effects(Value(name, name) for name in self._dot)
        if words.is_name_before("("):
            feature = read_call(words)
            if not any(names_in(feature.expression)):
                raise words.fault(start, "that is the same for every row. Name a column in it.")
            return self._main_effects([feature])
        name = words.column()
        self._named.add(name)
        return self._main_effects([Value(name, name)])

    def _main_effects(self, features: Iterable[Feature]) -> TermSet:
        terms: TermSet = {}
        for feature in features:
            if self._features.setdefault(feature.name, feature) != feature:
                raise InputError(
                    f"The formula has both a column and a term called {feature.name!r}. Rename the column."
                )
            terms[frozenset([feature.name])] = None
        return terms

    def _column(self, typed: str) -> str:
        alike = self._spellings.get(folded_name(typed), [])
        self._mentioned.append(alike[0] if len(alike) == 1 else typed)
        return self._mentioned[-1]

    def _require_few_interactions(self, count: int) -> None:
        if count > MAX_INTERACTIONS:
            problem = f"it makes over {MAX_INTERACTIONS:,} interactions, which is the limit. Name the ones that matter."
            raise self._words.fault(self._words.next, problem)
