"""Where a result came from. The command line sets it, and whatever writes a result records it."""

import json
import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mpisurv import __version__

_current: ContextVar[dict[str, Any] | None] = ContextVar("provenance", default=None)


def begin(arguments: Sequence[str], inputs: Sequence[Path], ranks: int, seed: int | None) -> None:
    files = [file for path in inputs for file in (sorted(path.glob("*.h5")) if path.is_dir() else [path])]
    _current.set(
        {
            "command": shlex.join(["mpisurv", *arguments]),
            "inputs": [_described(file) for file in files],
            "ranks": ranks,
            "seed": seed,
            "started": _moment(datetime.now(UTC)),
        }
    )


def current() -> dict[str, Any]:
    return {"version": __version__, **(_current.get() or {})}


def as_json() -> str:
    return json.dumps(current())


def _described(path: Path) -> dict[str, Any]:
    try:
        status = path.stat()
    except OSError:  # a site's file may be visible only on its own host
        return {"path": str(path)}
    return {
        "path": str(path),
        "bytes": status.st_size,
        "modified": _moment(datetime.fromtimestamp(status.st_mtime, UTC)),
    }


def _moment(when: datetime) -> str:
    return when.isoformat(timespec="seconds")
