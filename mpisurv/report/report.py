"""What a command has to show, in each form that it may be asked for."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mpisurv.job import provenance
from mpisurv.job.output import FIGURE_RECORD, FILE_RECORD, digest, in_format
from mpisurv.report import fonts
from mpisurv.report.figures import Figures, alt_text, to_png, to_vector
from mpisurv.report.formats import json_pieces
from mpisurv.report.layout import Block, picture, sections, signpost, warning_list
from mpisurv.report.page import fragment, page

Files = dict[str, Callable[[Path], None]]  # a writer for each name


@dataclass(frozen=True, repr=False)
class Report:
    blocks: Sequence[Block]
    document: Mapping[str, Any]
    warnings: Sequence[str] = ()
    files: Files = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)  # each as NAME.png, whatever format it is written in
    figure_digests: Mapping[str, str] | None = None  # of their files, once those are written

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
        document = {**self.document, "warnings": self.warnings}
        if self.figure_digests is not None:
            document[FILE_RECORD] = list(self.files)
            document[FIGURE_RECORD] = self.figure_digests
        return json_pieces({**document, "seconds": seconds, "provenance": provenance.current()})

    def write(self, folder: Path, seconds: Mapping[str, float], figure_format: str = "png") -> "Report":
        """Put the files, the figures, report.html and summary.json into a folder that exists.

        Returns the report as it was written, with any warning about its figures last.
        """
        for name, writer in self.files.items():
            writer(folder / name)
        pictures = [signpost("Figures" if self.figures else "")]
        digests = {}
        flaws = fonts.Flaws()
        for key, draw in self.figures.items():
            drawing = draw()
            flaws += fonts.flaws(drawing)
            png = to_png(drawing)
            path = folder / in_format(key, figure_format)
            path.write_bytes(png if figure_format == "png" else to_vector(drawing, figure_format))
            digests[path.name] = digest(path)
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            pictures.append(picture(source, alt_text(drawing), f"{drawing.get_label()} ({path.name})"))
        written = replace(self._warned(flaws.warnings), figure_digests=digests)
        html = page([*written.blocks, *pictures], provenance.current(), seconds)
        (folder / "report.html").write_text(html, encoding="utf-8")
        with (folder / "summary.json").open("w") as file:
            file.writelines(written._json_pieces(seconds))
            file.write("\n")
        return written

    def _warned(self, more: Sequence[str]) -> "Report":
        """With more warnings, in the one list of them if the report has such a list."""
        if not more:
            return self
        warnings = [*self.warnings, *more]
        blocks = list(self.blocks)
        if self.warnings and (earlier := warning_list(self.warnings)) in blocks:
            blocks[blocks.index(earlier)] = warning_list(warnings)
        else:
            blocks.append(warning_list(more))
        return replace(self, blocks=blocks, warnings=warnings)
