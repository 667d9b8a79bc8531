"""The terms that a fit of many columns adjusts for."""

from collections.abc import Sequence

from mpisurv.data.blocks import Blocks
from mpisurv.data.views import in_memory, with_columns
from mpisurv.design.features import variables_in
from mpisurv.design.names import find_column, list_items
from mpisurv.design.schema import Schema
from mpisurv.design.terms import MAX_UNPENALISED, Product, Term
from mpisurv.errors import InputError
from mpisurv.wording import option


def adjusters_of(schema: Schema, given: Sequence[str]) -> tuple[str, ...]:
    """In the schema's order. A variable's name stands for every term that is built from adjusters alone."""
    return adjusters_among(schema.terms, schema.stored.names, given)


def adjusters_among(terms: Sequence[Term], variables: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    """The same, from the terms and the names of the stored variables."""
    offered = dict.fromkeys([*(term.name for term in terms), *variables]) if given else {}
    try:
        named = {find_column(name, offered, "the model") for name in list_items(given, offered)}
    except InputError as error:
        raise InputError(
            f"{error} Each of {option('adjust')} must be a covariate, and so no outcome or stratum."
        ) from error
    return tuple(term.name for term in terms if term.name in named or variables_of(term) <= named)


def with_terms(blocks: Blocks, names: Sequence[str]) -> Blocks:
    """The same rows, in memory, with these terms alone. One pass."""
    located = [blocks.schema.located[name] for name in names]
    columns = [column for _, span in located for column in span]
    if len(columns) > MAX_UNPENALISED:
        raise InputError(
            f"The terms of {option('adjust')} make {len(columns):,} columns, and the limit is {MAX_UNPENALISED:,}. "
            "Adjust for fewer."
        )
    terms = [plain for term, _ in located for plain in _as_stored(term)]
    return in_memory(with_columns(blocks, columns, terms))


def variables_of(term: Term) -> set[str]:
    return set(variables_in(term.features)) if isinstance(term, Product) else {term.name}


def _as_stored(term: Term) -> list[Term]:
    """A formula's term leaves its variables behind, so each of its columns stands alone."""
    return [Term(column) for column in term.columns] if isinstance(term, Product) else [term]
