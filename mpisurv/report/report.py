"""What a command has to show, in each form that it may be asked for."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpisurv.job import provenance
from mpisurv.report.figures import Figures, alt_text, to_png
from mpisurv.report.formats import json_pieces
from mpisurv.report.layout import Block, picture, sections, signpost
from mpisurv.report.page import fragment, page

Files = dict[str, Callable[[Path], None]]  # a writer for each name


@dataclass(frozen=True, repr=False)
class Report:
    blocks: Sequence[Block]
    document: Mapping[str, Any]
    warnings: Sequence[str] = ()
    files: Files = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)

    @property
    def text(self) -> str:
        return sections(*self.blocks).text

    @property
    def converged(self) -> bool:
        return self.document.get("converged", True)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return fragment(self.blocks)

    def json(self, seconds: Mapping[str, float]) -> str:
        return "".join(self._json_pieces(seconds))

    def _json_pieces(self, seconds: Mapping[str, float]) -> Iterator[str]:
        return json_pieces(
            {**self.document, "warnings": self.warnings, "seconds": seconds, "provenance": provenance.current()}
        )

    def write(self, folder: Path, seconds: Mapping[str, float]) -> None:
        """Put the files, the figures, report.html and summary.json into a folder that exists."""
        for name, writer in self.files.items():
            writer(folder / name)
        blocks = [*self.blocks, signpost("Figures" if self.figures else "")]
        for name, draw in self.figures.items():
            drawing = draw()
            png = to_png(drawing)
            (folder / name).write_bytes(png)
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            blocks.append(picture(source, alt_text(drawing), f"{drawing.get_label()} ({name})"))
        (folder / "report.html").write_text(page(blocks, provenance.current(), seconds), encoding="utf-8")
        with (folder / "summary.json").open("w") as file:
            file.writelines(self._json_pieces(seconds))
            file.write("\n")
