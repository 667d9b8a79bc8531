"""--where: an SQL condition on each row, which DuckDB parses and evaluates. No cell ever becomes SQL."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from mpisurv.arrays import Bools
from mpisurv.design.levels import TRUTH
from mpisurv.design.names import find_column, folded_name
from mpisurv.errors import InputError, listed
from mpisurv.tables.column import Cell, Column, Kind
from mpisurv.tables.numbers import interpretations
from mpisurv.tables.spelling import ReadAs

QUOTING = """It is SQL: put text in 'single quotes', and a name with a dot or a space in "double quotes"."""
COMPARISONS = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
MATCHES = (*(f"COMPARE_{name}" for name in COMPARISONS), "OPERATOR_COALESCE", "FUNCTION")  # LIKE is a function
TEXT_FUNCTIONS = ("lower", "upper", "trim", "length", "left", "right", "substr", "substring")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
ZONE_OR_ZEROS = re.compile(r"( 00:00(:00(\.0+)?)?|(?<=:\d\d)\.0+|(?<=:\d\d)(?=[Z+-]))(Z|[+-][\d:]+)?$")
Node = dict[str, Any]  # of DuckDB's syntax tree


class Where:
    """A column with no words is numbers. But unless it is fitted as such, it is text where it meets 'text'."""

    def __init__(self, condition: str, names: Collection[str], source: str, read_as: Mapping[str, ReadAs]) -> None:
        self._condition = condition
        self._names = names
        self._source = source
        self._database = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self.typed: set[str] = set()  # the columns that are wanted as numbers, if they can be
        self.texts: set[str] = set()  # those wanted as text
        self._quoted: dict[str, set[str]] = {}  # what each is matched with
        self.dates = {name for name in read_as if read_as[name] == "date"}  # and any that are compared with a date
        self._quantities = {name for name in read_as if read_as[name] == "quantity"}
        with self._explained():
            duckdb.SQLExpression(condition)  # which takes one expression, and nothing else
            tree = json.loads(self._value("json_serialize_sql(?)", f"SELECT ({condition}\n)::BOOLEAN FROM cells"))
            if tree["error"]:
                raise duckdb.ParserException(tree["error_message"])
            self._visit(tree["statements"][0]["node"]["select_list"][0], None)
            self._query = self._value("json_deserialize_sql(?)", json.dumps(tree))

    @property
    def columns(self) -> set[str]:
        return {*self.typed, *self.texts}

    def met(self, rows: int, read: Callable[[str, ReadAs], Column], worded: Collection[str]) -> Bools:
        """Which rows of a batch meet the condition. A missing cell meets none but IS NULL."""
        cells = {"#row": pa.nulls(rows)}
        for name in self.texts:
            cells[f"#text {name}"] = self._text(name, read(name, "date" if name in self.dates else "label"))
        for name in self.typed:
            column = read(name, "date" if name in self.dates else "quantity")
            if name in worded or name in self.dates:
                cells[name] = self._text(name, column)
            elif column.kinds & {Kind.WORD, Kind.ERROR}:
                return np.zeros(rows, bool)  # this changes the spelling, so the table will be read again
            else:
                cells[name] = _numbers(column)
        with self._explained():
            self._database.register("cells", pa.table(cells))
            [met] = self._database.execute(self._query).fetchnumpy().values()
        if len(met) != rows:
            raise self._refusal("It must be true or false for each row, whatever the others hold.")
        return np.ma.filled(met, False)

    def _visit(self, node: Node, parent: Node | None) -> None:
        """Note the columns, and point each mention at the right view of its column."""
        if node["class"] in ("WINDOW", "SUBQUERY", "STAR") or self._is_unsteady(node.get("function_name")):
            raise self._refusal("It must be true or false for each row, whatever the others hold, and in every run.")
        for child in _children(node):
            self._visit(child, node)
        if node["class"] != "COLUMN_REF" or not parent or not (name := self._column(node["column_names"][-1])):
            return
        quoted = {text for sibling in _children(parent) if (text := _quoted(sibling)) is not None}
        if quoted and parent["type"] in MATCHES:
            self._quoted.setdefault(name, set()).update(quoted)
        if quoted and all(map(ISO_DATE.match, quoted)) and parent["class"] != "FUNCTION":
            self.dates.add(name)
            for literal in (sibling["literal"] for sibling in _children(parent) if _quoted(sibling)):
                literal["text"] = _plain_iso(literal["text"])
        is_quantity = name in self._quantities and all(map(interpretations, quoted))
        is_matched = quoted and parent["type"] in MATCHES and not is_quantity
        is_cast = parent.get("type_expr", {}).get("type_name", "").lower() in ("varchar", "text")
        if is_matched or is_cast or parent.get("function_name") in (*TEXT_FUNCTIONS, "~~", "!~~"):
            self.texts.add(name)
            node["column_names"] = [f"#text {name}"]
        else:
            self.typed.add(name)
            node["column_names"] = [name]

    def _column(self, mention: str) -> str | None:
        alike = [name for name in self._names if folded_name(name) == folded_name(mention)]
        if len(alike) > 1:
            raise InputError(f"--where cannot tell the columns {listed(alike)} apart. Rename one.")
        return alike[0] if alike else None

    def _is_unsteady(self, function: str | None) -> bool:
        """Such as random() or avg()."""
        kinds = "FROM duckdb_functions() WHERE function_name = ?"
        steady = f"bool_and(stability IS DISTINCT FROM 'VOLATILE' AND function_type <> 'aggregate') {kinds}"
        return bool(function and function.isidentifier() and self._value(steady, function) is False)

    def _text(self, name: str, column: Column) -> pa.Array:
        """'2' also matches the 2.0 that pandas saves, and 'true' matches True."""
        quoted = self._quoted.get(name, set())
        aliases = {f"{text}.0": text for text in quoted if text.lstrip("-").isdigit()}
        aliases |= {text.title(): text for text in quoted if text.casefold() in TRUTH}
        column = column.labelled()

        def text_of(cell: Cell) -> str | None:
            if cell.kind == Kind.MISSING:
                return None
            text = _as_iso(cell) if name in self.dates else cell.text
            return text if text in quoted else aliases.get(text, text)

        texts = [text_of(cell) for cell in column.cells or ()]
        return pa.array(texts, pa.string()).take(column.values)

    def _value(self, expression: str, parameter: str) -> Any:
        return self._database.execute(f"SELECT {expression}", [parameter]).fetchall()[0][0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].rstrip(".!") + "."
            if unknown := re.search(r'Referenced column "(.+?)" (was )?not found', str(error)):
                try:
                    find_column(unknown[1], self._names, self._source)
                except InputError as suggestion:
                    cause = str(suggestion)
            raise self._refusal(f"{cause} {QUOTING}") from error

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Cannot use --where {self._condition!r}. {cause}")


def _children(tree: Any) -> Iterator[Node]:
    """The nearest expressions below a node, under whichever keys its class has them."""
    if not isinstance(tree, dict | list):
        return
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict) and "class" in value:
            yield value
        else:
            yield from _children(value)


def _quoted(node: Node) -> str | None:
    literal = node.get("literal") or {}
    return literal.get("text", "") if literal.get("kind") == "STRING" else None


def _as_iso(cell: Cell) -> str:
    return _plain_iso(cell.text) if ISO_DATE.match(cell.text) else cell.label


def _plain_iso(text: str) -> str:
    """The time on the wall, spelled so that the order of texts is that of times."""
    return ZONE_OR_ZEROS.sub("", text.replace("T", " "))


def _numbers(column: Column) -> pa.Array:
    values = column.numbers()
    numbers = pa.array(values, mask=~np.isfinite(values))
    if numbers.null_count == len(numbers):  # words may yet come
        return pa.nulls(len(numbers))
    # The float32 nearest to 0.2 is a little more than the float64 nearest to it, but both are written 0.2.
    return (numbers.cast(pa.string()) if values.dtype == np.float32 else numbers).cast(pa.float64(), safe=False)
