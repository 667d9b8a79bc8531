"""A formula's words and signs, and the arithmetic within its brackets. Nothing here is ever executed."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mpisurv.design.features import Expression
from mpisurv.errors import InputError

MAX_CHARACTERS = 200_000
MAX_DEPTH = 30  # of brackets and signs
MAX_OPERATIONS = 200  # in one chain, as of a + b + c within I()
FUNCTIONS = ("I", "log", "log1p", "log2", "log10", "sqrt")
TOKEN = re.compile(
    r"""(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)L?(?![\w.])
    | (?P<quoted>`[^`]+`|"[^"]*"|'[^']*')
    | (?P<name>([\w.]|[^\x00-\x7f\s\u2010-\u2027\u2212\u00d7])+)  # any script, but no typeset signs
    | (?P<sign>\*\*|::|%\w*%|[<>=!]=|\S)""",
    re.VERBOSE,
)
HINTS = {
    "~": "Give only the right-hand side: the time and the event have options of their own.",
    "^": "Write a power as I(x^2), and all interactions as a*b.",
    "/": "Write a ratio as I(a/b), and nesting as a + a:b.",
    "%in%": "Write nesting as a + a:b.",
    **dict.fromkeys(("<", "<=", ">", ">="), "For a threshold, write cut(x, c(-Inf, 65, Inf))."),
    **dict.fromkeys("`\"'", "That quotation mark is never closed."),
}


@dataclass(frozen=True)
class Token:
    kind: str  # number, quoted, name, sign or end
    text: str  # without any quotation marks
    at: int


@dataclass(frozen=True)
class Phrase:
    """Some arithmetic, and its text as R would print it."""

    expression: Expression
    text: str


class Words:
    """The tokens of a formula, taken from the left."""

    def __init__(self, formula: str, column: Callable[[str], str]) -> None:
        """`column` gives the name of the column that a word means."""
        if len(formula) > MAX_CHARACTERS:
            raise InputError(f"The formula has {len(formula):,} characters, and the limit is {MAX_CHARACTERS:,}.")
        self._formula = formula
        self._column = column
        self._depth = 0
        self._waiting = [Token("end", "", len(formula)), *reversed(list(_tokens(formula)))]

    @property
    def next(self) -> Token:
        return self._waiting[-1]

    def is_name_before(self, sign: str) -> bool:
        return self.next.kind == "name" and (self._waiting[-2].kind, self._waiting[-2].text) == ("sign", sign)

    def take(self) -> Token:
        return self.next if self.next.kind == "end" else self._waiting.pop()

    def take_sign(self, *signs: str) -> str | None:
        """The next token, if it is one of these."""
        return self.take().text if self.next.kind == "sign" and self.next.text in signs else None

    def expect(self, sign: str) -> None:
        if not self.take_sign(sign):
            raise self.unexpected(repr(sign))

    def fault(self, token: Token, problem: str) -> InputError:
        rest = self._formula[token.at :]
        place = f"character {token.at + 1} ({rest[:24] + '...' if rest[24:] else rest!r})" if rest else "its end"
        return InputError(f"In the formula, at {place}: {problem}")

    def unexpected(self, wanted: str) -> InputError:
        token = self.next
        if token.kind == "end":
            return self.fault(token, f"{wanted} is missing.")
        hint = "Put a name with spaces or signs in it between backticks or quotation marks."
        hint = HINTS.get(token.text, hint) if token.kind == "sign" else hint
        return self.fault(token, f"{wanted} should come here, and not {token.text!r}. {hint}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.fault(self.next, f"it is nested more than {MAX_DEPTH} deep, which is the limit.")
        yield
        self._depth -= 1

    def column(self) -> str:
        if self.next.kind not in ("name", "quoted") or (self.next.kind, self.next.text) == ("name", "."):
            raise self.unexpected("a column")
        return self._column(self.take().text)

    # Arithmetic, from the loosest binding to the tightest. As in R, -x^2 is -(x^2).

    def arithmetic(self) -> Phrase:
        start = self.next
        phrase = self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))
        if _operations(phrase.expression) > MAX_OPERATIONS:
            raise self.fault(start, f"it has more than {MAX_OPERATIONS} operations, which is the limit.")
        return phrase

    def function(self) -> Phrase:
        name = self.take()
        if name.text not in FUNCTIONS:
            raise self.fault(name, f"within arithmetic, the functions are {', '.join(FUNCTIONS)}.")
        self.expect("(")
        with self.nested():
            inner = self.arithmetic()
            expression = inner.expression if name.text == "I" else (name.text, inner.expression)
            text = inner.text
            if name.text == "log" and self.take_sign(","):
                named = self.is_name_before("=") and self.next.text == "base"
                if named:
                    self.take()
                    self.expect("=")
                base = self.arithmetic()
                expression = ("/", expression, ("log", base.expression))
                text += f", {'base = ' if named else ''}{base.text}"
        self.expect(")")
        return Phrase(expression, f"{name.text}({text})")

    def _chain(self, signs: tuple[str, ...], operand: Callable[[], Phrase]) -> Phrase:
        left = operand()
        while sign := self.take_sign(*signs):
            right = operand()
            between = sign if sign == "/" else f" {sign} "
            left = Phrase((sign, left.expression, right.expression), f"{left.text}{between}{right.text}")
        return left

    def _signed(self) -> Phrase:
        if not (sign := self.take_sign("-", "+")):
            return self._power()
        with self.nested():
            inner = self._signed()
        return Phrase((sign, 0.0, inner.expression), sign + inner.text)

    def _power(self) -> Phrase:
        base = self._atom()
        if not self.take_sign("^", "**"):
            return base
        with self.nested():
            exponent = self._signed()
        return Phrase(("^", base.expression, exponent.expression), f"{base.text}^{exponent.text}")

    def _atom(self) -> Phrase:
        if self.next.kind == "number":
            number = float(self.take().text)
            return Phrase(number, f"{number:.15g}")
        if self.is_name_before("("):
            return self.function()
        if self.take_sign("("):
            with self.nested():
                inner = self.arithmetic()
            self.expect(")")
            return Phrase(inner.expression, f"({inner.text})")
        name = self.column()
        return Phrase(name, quoted(name))


def quoted(name: str) -> str:
    """As a formula must write it."""
    found = TOKEN.fullmatch(name)
    return name if found and found["name"] else f"`{name}`"


def _tokens(formula: str) -> Iterator[Token]:
    for found in TOKEN.finditer(formula):
        kind = next(kind for kind in TOKEN.groupindex if found[kind])
        yield Token(kind, found[kind][1:-1] if kind == "quoted" else found[kind], found.start())


def _operations(expression: Expression) -> int:
    """Without recursion, since it guards all that recurses."""
    count = 0
    waiting = [expression]
    while waiting:
        if isinstance(part := waiting.pop(), tuple):
            count += 1
            waiting += part[1:]
    return count
