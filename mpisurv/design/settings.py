"""Declaring an option once, as a field of a dataclass. The command line makes its flag and its help from that."""

from dataclasses import field
from typing import Any


def setting(default: Any, metavar: str, help: str) -> Any:
    """A tuple is a list option, which may be repeated. A switch has no `metavar`."""
    return field(default=default, metadata={"metavar": metavar, "help": help})
