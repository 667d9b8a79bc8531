"""A text file as runs of whole rows, in UTF-8, for whichever share of it a rank takes."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mpisurv.errors import InputError
from mpisurv.job import progress
from mpisurv.parallel.comm import Comm
from mpisurv.tables.sources.batch import explained, not_text

ENCODINGS = ("utf-8", "windows-1252")  # of a file with no byte-order mark
MAX_ROW_BYTES = 32 << 20
SCANNED_BYTES = 4 << 20
BLANK = b"\r\n "


class Quotes(NamedTuple):
    """What `follow_quotes` finds."""

    rows_end: int  # the byte after the last whole row
    ends_quoted: bool = False  # whether the text ends within quotes
    padded: bool = False  # whether a space stands between a separator and a quote
    misplaced: bool = False


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None
    separator: str = ","
    width: int = 1
    start: int = 0  # of the first row, in bytes
    has_newlines: bool = True  # and not just carriage returns

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> "TextFile":
        try:
            "".encode(encoding or "utf-8")
        except LookupError as error:
            raise InputError(
                f"--encoding {encoding!r} is not known. Give a name such as cp1250 or shift-jis."
            ) from error
        with cls(path).opened() as file:
            if not encoding and not (opening := file.read(4)).isascii():
                from bs4.dammit import EncodingDetector

                encoding = EncodingDetector.strip_byte_order_mark(opening)[1]
        return cls(path, encoding)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Bytes in which separators, quotes and line ends are ASCII's."""
        with (
            explained(self.path, EOFError, zlib.error),
            (gzip.open if self._is_compressed else open)(self.path, "rb") as file,
        ):
            text = io.TextIOWrapper(file, self.encoding, newline="") if self._is_wide else None
            yield SimpleNamespace(read=lambda size: text.read(size).encode()) if text else file

    def in_utf8(self, text: bytes) -> tuple[bytes, list[str]]:
        """Whole lines, and the encodings that they were found to have, if that was open."""
        if text.isascii() or self._is_wide:
            return text, []
        if self.encoding:
            with explained(self.path):
                return text.decode(self.encoding).encode(), []
        from bs4 import UnicodeDammit

        found = UnicodeDammit(text, ENCODINGS)
        if (
            not found.unicode_markup
            or found.contains_replacement_characters
            or found.original_encoding not in ENCODINGS
        ):
            raise not_text(self.path)
        has_utf8 = not text.decode(errors="ignore").isascii()
        return found.unicode_markup.encode(), [found.original_encoding, *(["utf-8"] if has_utf8 else [])]

    def runs(self, size: int, team: Comm) -> Iterator[tuple[bytes, Quotes]]:
        """About `size` bytes each. Blank lines at the end are no rows. After a misplaced quote, nothing comes."""
        start, stop = self._share(team)
        with self.opened() as file:
            # A wide stream cannot seek. It counts characters, so it gives at least the bytes that are asked for.
            waiting = file.read(start)[start:] if self._is_wide else b""
            at = start if self._is_wide else file.seek(start)
            while block := file.read(min(size, stop - at)):
                at += len(block)
                waiting += block
                quotes = self._follow(waiting.rstrip(BLANK))  # so the last line waits, with any blank ones after it
                if quotes.misplaced or len(waiting) - quotes.rows_end > MAX_ROW_BYTES:
                    yield waiting[: quotes.rows_end], quotes._replace(misplaced=True)
                    return
                if len(block) >= size and at < stop:
                    yield waiting[: quotes.rows_end], quotes
                    waiting = waiting[quotes.rows_end :]
                progress.advance(at - start, stop - start)
            ends_file = at < stop or not file.read(1)
        last = waiting.rstrip(BLANK) if ends_file else waiting
        quotes = self._follow(last + b"\n")
        if quotes.misplaced or quotes.ends_quoted:
            yield last[: quotes.rows_end], quotes._replace(misplaced=True)
        else:
            yield last, quotes

    def _share(self, team: Comm) -> tuple[int, Any]:
        """This rank's range of bytes, which starts and ends between rows. Collective.

        Whether a line starts within quotes depends on all before it. So each rank finds how its range would end in
        either case, and those answers are chained from the first.
        """
        if team.size == 1 or self._is_compressed or self._is_wide or not self.has_newlines:
            return (self.start, math.inf) if team.is_root else (0, 0)
        with self.opened() as file:
            size = team.broadcast(self.path.stat().st_size)
            cuts = (self.start + (size - self.start) * rank // team.size for rank in (team.rank, team.rank + 1))
            start, stop = (self._past_line(file, cut) for cut in cuts)
            is_last = team.rank == team.size - 1  # and so nobody needs its answer
            ends_quoted = self._endings(file, start, start if is_last else stop)
            quoted = False
            for earlier in team.collect(ends_quoted)[: team.rank]:
                quoted = earlier[quoted]
            file.seek(start)
            while quoted and (line := file.readline()):
                quoted = self._ends_quoted(line, quoted)
                start = start if quoted else self._past_line(file, file.tell() - 1)
        starts = [*team.collect(size if quoted else start), size]
        return starts[team.rank], starts[team.rank + 1]

    def _endings(self, file: Any, start: int, stop: int) -> dict[bool, bool]:
        """Whether this range of bytes ends within quotes, by whether it starts within them."""
        ends_quoted = {False: False, True: True}
        file.seek(start)
        while text := file.read(min(SCANNED_BYTES, max(0, stop - file.tell()))):
            if file.tell() < stop:
                text += file.readline()
            after = {quoted: self._ends_quoted(text, quoted) for quoted in set(ends_quoted.values())}
            ends_quoted = {at_start: after[quoted] for at_start, quoted in ends_quoted.items()}
        return ends_quoted

    def _past_line(self, file: Any, cut: int) -> int:
        """The start of the next line that is not blank, or the end of the file."""
        file.seek(cut)
        while cut > self.start and (line := file.readline(MAX_ROW_BYTES)):
            if line.endswith(b"\n"):
                break
        past = file.tell()
        while cut > self.start and (line := file.readline()) and not line.strip(BLANK):
            past = file.tell()
        return past

    def _ends_quoted(self, text: bytes, quoted: bool) -> bool:
        return replace(self, width=0)._follow(text, quoted).ends_quoted  # part of a cell shows nothing of whole rows

    def _follow(self, text: bytes, quoted: bool = False) -> Quotes:
        if b'"' not in text:
            return Quotes(line_start(text, len(text)), quoted)
        from mpisurv.kernels.quotes import follow_quotes

        return Quotes(*follow_quotes(np.frombuffer(text, np.uint8), ord(self.separator), self.width, quoted))

    @property
    def _is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def _is_wide(self) -> bool:
        """As UTF-16 is."""
        return "\n".encode(self.encoding or "utf-8") != b"\n"


def line_start(text: bytes, end: int) -> int:
    """Of the line that `end` lies in. Lines may end in a newline, or in a carriage return alone."""
    newline = text.rfind(b"\n", 0, end)
    return 1 + max(newline, text.rfind(b"\r", newline + 1, end))
