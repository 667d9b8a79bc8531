"""Reading `factor`, `cut` and `ns`, whose arguments have R's names and meanings."""

import math
from dataclasses import dataclass, replace
from typing import Any

from mpisurv.design.features import FARTHEST, Cut, Factor, Feature, Spline, Value, interval_labels
from mpisurv.design.syntax import FUNCTIONS, Token, Words
from mpisurv.errors import InputError, listed
from mpisurv.wording import option

MAX_DF = 100
MAX_INTERVALS = 1000
ARGUMENTS = {  # after the first, in R's order
    "factor": ("levels",),
    "cut": ("breaks", "labels", "include.lowest", "right"),
    "ns": ("df", "knots", "Boundary.knots"),
}
WORDS = {"TRUE": True, "T": True, "FALSE": False, "F": False, "Inf": math.inf}


@dataclass(frozen=True)
class _Call:
    words: Words
    start: Token
    name: str
    given: dict[str, tuple[Any, ...]]  # as in R, a single value is a vector of one

    def fault(self, problem: str) -> InputError:
        return self.words.fault(self.start, problem)

    def numbers(self, argument: str) -> tuple[float, ...] | None:
        """In order."""
        values = self.given.get(argument)
        if values and not all(isinstance(value, float) for value in values):
            raise self.fault(f"{argument} must be numbers.")
        return values and tuple(sorted(values))

    def count(self, argument: str, least: int, most: int) -> int:
        number, *more = self.numbers(argument) or (least,)
        if more or not least <= number <= most or number % 1:
            raise self.fault(f"{argument} must be a whole number from {least} to {most:,}.")
        return int(number)

    def labels(self, argument: str) -> tuple[str, ...]:
        values = self.given.get(argument, ())
        labels = tuple(f"{value:.15g}" if isinstance(value, float) else str(value) for value in values)
        if len(set(labels)) < len(labels):
            raise self.fault(f"the {argument} must all differ.")
        return labels

    def flag(self, argument: str, default: bool) -> bool:
        value, *more = self.given.get(argument, (default,))
        if more or not isinstance(value, bool):
            raise self.fault(f"{argument} must be TRUE or FALSE.")
        return value


def read_call(words: Words) -> Feature:
    """The feature that starts at the next word, which is the name of a function."""
    start = words.next
    if start.text in FUNCTIONS:
        phrase = words.function()
        return Value(phrase.text, phrase.expression)
    if start.text not in ARGUMENTS:
        known = ", ".join([*FUNCTIONS, *ARGUMENTS])
        raise words.fault(start, f"there is no function {start.text!r}. {_instead_of(start.text)}There are {known}.")
    words.take()
    words.expect("(")
    first = words.arithmetic()
    given, texts = _arguments(words, ARGUMENTS[start.text])
    words.expect(")")

    call = _Call(words, start, f"{start.text}({', '.join([first.text, *texts])})", given)
    if start.text == "factor":
        return Factor(call.name, first.expression, call.labels("levels"))
    if start.text == "cut":
        return _with_breaks(Cut(call.name, first.expression, 0), call)
    return _with_knots(Spline(call.name, first.expression, call.count("df", 1, MAX_DF)), call)


def _instead_of(function: str) -> str:
    if function == "Surv":
        return f"Give only the right-hand side, and name the outcome with {option('time')} and {option('event')}. "
    if function in ("strata", "cluster", "offset", "weights"):
        return f"Give {option(function)}. "
    if function in ("bs", "poly", "pspline", "rcs", "s", "cr"):
        return "For a curve, write ns(x, df = 3). "
    return ""


def _with_breaks(cut: Cut, call: _Call) -> Cut:
    breaks = call.numbers("breaks")
    if not breaks:
        raise call.fault("cut needs its breaks, as in cut(age, c(0, 50, 65, Inf)), or their number.")
    if len(set(breaks)) < len(breaks) or len(breaks) > MAX_INTERVALS:
        raise call.fault(f"the breaks must all differ, and be at most {MAX_INTERVALS:,}.")
    cut = replace(cut, right=call.flag("right", True), include_lowest=call.flag("include.lowest", False))
    if len(breaks) == 1:
        cut = replace(cut, count=call.count("breaks", 2, MAX_INTERVALS))
    else:
        cut = replace(cut, count=len(breaks) - 1, breaks=breaks)
    labels = call.labels("labels")
    if labels and len(labels) != cut.count:
        raise call.fault(f"there must be a label for each of the {cut.count} intervals.")
    labels = labels or (interval_labels(cut) if cut.breaks else ())
    finite = tuple(max(-FARTHEST, min(end, FARTHEST)) for end in cut.breaks)
    return replace(cut, levels=labels, breaks=finite)


def _with_knots(spline: Spline, call: _Call) -> Spline:
    knots = call.numbers("knots")
    boundary = call.numbers("Boundary.knots")
    if not all(map(math.isfinite, (*(knots or ()), *(boundary or ())))) or len(knots or ()) >= MAX_DF:
        raise call.fault(f"the knots must be finite, and fewer than {MAX_DF}.")
    if boundary and (len(boundary) != 2 or boundary[0] == boundary[1]):
        raise call.fault("Boundary.knots must be two different numbers.")
    if knots and "df" in call.given and spline.df != len(knots) + 1:
        raise call.fault(f"those knots make df = {len(knots) + 1}. Leave out df.")
    if knots:
        spline = replace(spline, df=len(knots) + 1, knots=knots)
    return replace(spline, boundary=boundary)


def _arguments(words: Words, allowed: tuple[str, ...]) -> tuple[dict[str, tuple[Any, ...]], list[str]]:
    """Their values by name, and their texts. Only the first may go without its name."""
    given: dict[str, tuple[Any, ...]] = {}
    texts = []
    while words.take_sign(","):
        start = words.next
        is_named = words.is_name_before("=")
        name = start.text if is_named else allowed[0]
        if name not in allowed or name in given:
            raise words.fault(start, f"the arguments are {listed(allowed)}. Give each once, and by its name.")
        if is_named:
            words.take()
            words.expect("=")
        given[name], text = _vector(words)
        texts.append(f"{name} = {text}" if is_named else text)
    return given, texts


def _vector(words: Words) -> tuple[tuple[Any, ...], str]:
    """A constant, or several in c(); and its text."""
    if not (words.is_name_before("(") and words.next.text == "c"):
        value, text = _constant(words)
        return (value,), text
    words.take()
    words.expect("(")
    items = [_constant(words)]
    while words.take_sign(","):
        items.append(_constant(words))
    words.expect(")")
    values, texts = zip(*items, strict=True)
    return values, f"c({', '.join(texts)})"


def _constant(words: Words) -> tuple[Any, str]:
    sign = words.take_sign("-") or ""
    token = words.take()
    if token.kind == "number":
        number = float(sign + token.text)
        return number, f"{number:.15g}"
    if token.kind == "name" and token.text in WORDS and (not sign or token.text == "Inf"):
        return -math.inf if sign else WORDS[token.text], sign + token.text
    if token.kind == "quoted" and not sign:
        return token.text, f'"{token.text}"'
    raise words.fault(token, "a number, a quoted word, TRUE or FALSE should come here, or several in c().")
