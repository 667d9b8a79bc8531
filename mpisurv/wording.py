"""How a message names an option or a command. The library says which it means, and each front end spells it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


def flag_name(name: str) -> str:
    """An option's name on the command line, without its dashes in front."""
    return {"strength": "lambda", "select": "no-selection"}.get(name, name).replace("_", "-")


class Wording:
    """That of the command line. The Python classes have their own."""

    def option(self, name: str, value: object = None) -> str:
        flag = f"--{flag_name(name)}"
        return flag if value is None or isinstance(value, bool) else f"{flag} {value}"

    def offers(self, name: str) -> bool:
        return True

    def command(self, name: str) -> str:
        return f"`mpisurv {name}`"


_COMMAND_LINE = Wording()
_wording = ContextVar("wording", default=_COMMAND_LINE)


@contextmanager
def worded_by(wording: Wording) -> Iterator[None]:
    """For the errors, warnings and notes that are made inside."""
    token = _wording.set(wording)
    try:
        yield
    finally:
        _wording.reset(token)


def option(name: str, value: object = None) -> str:
    """By its name in Python: option("drop_missing"), option("method", "full"), or option("select", False)."""
    return _wording.get().option(name, value)


def offered(name: str) -> bool:
    """Whether this front end has such an option or command."""
    return _wording.get().offers(name)


def using(name: str) -> str:
    """Ends a remedy such as "Leave it out", which a user without that option follows by hand."""
    return f" with {option(name)}" if offered(name) else ""


def by_shuffling() -> str:
    """Ends the remedy "mix the rows"."""
    return " with `convert --shuffle SEED`" if offered("shuffle") else ""


def command(name: str) -> str:
    return _wording.get().command(name)
