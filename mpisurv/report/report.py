"""What a command has to show, in each form that it may be asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpisurv import provenance
from mpisurv.report.formats import to_json

Files = dict[str, Callable[[Path], None]]  # a writer for each name


@dataclass(frozen=True)
class Report:
    text: str
    document: Mapping[str, Any]
    warnings: Sequence[str] = ()
    files: Files = field(default_factory=dict)

    def json(self, seconds: Mapping[str, float]) -> str:
        return to_json(
            {**self.document, "warnings": self.warnings, "seconds": seconds, "provenance": provenance.current()}
        )

    def write(self, folder: Path, seconds: Mapping[str, float]) -> None:
        for name, writer in self.files.items():
            writer(folder / name)
        (folder / "summary.json").write_text(self.json(seconds) + "\n")
