"""The blocks that reports are made of. Each is laid out twice: as plain text, and as HTML.

Only this module puts words into HTML, and it escapes them all, so a name from a table is never markup.
"""

import html
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from mpisurv.data.blocks import Sample
from mpisurv.errors import counted

WIDTH = 100


@dataclass(frozen=True)
class Block:
    text: str = ""
    html: str = ""
    urgent: bool = False  # a page shows it straight after the opening


NOTHING = Block()


def line(words: str, tag: str = "p") -> Block:
    """Never wrapped, so that a path in it can be copied."""
    return Block(printable(words), _element(tag, words))


def paragraph(words: str, first: str = "", rest: str = "", tag: str = "p") -> Block:
    text = textwrap.fill(printable(words), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    return Block(text, _element(tag, words)) if words else NOTHING


def heading(words: str) -> Block:
    return paragraph(words, tag="h2")


def signpost(words: str) -> Block:
    """A heading that only a page needs."""
    return Block(html=heading(words).html)


def bullets(title: str, sentences: Sequence[str]) -> Block:
    items = lines(*(paragraph(sentence, "  - ", "    ", "li") for sentence in sentences))
    return lines(heading(title), Block(items.text, f"<ul>{items.html}</ul>")) if sentences else NOTHING


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> Block:
    """Columns are aligned right, but for those in `left`."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(columns_taken, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, at: int) -> str:
        padding = " " * (widths[at] - columns_taken(cell))
        return cell + padding if at in left else padding + cell

    def as_text(row: Sequence[str]) -> str:
        return "".join(f"  {padded(cell, at)}" for at, cell in enumerate(row)).rstrip()

    def as_html(row: Sequence[str], tag: str) -> str:
        elements = (_element(tag, cell, ' class="words"' if at in left else "") for at, cell in enumerate(row))
        return f"<tr>{''.join(elements)}</tr>\n"

    head = as_html(cells[0], "th")
    body = "".join(as_html(row, "td") for row in cells[1:])
    return Block(
        "\n".join(map(as_text, cells)),
        f'<div class="scrolls"><table>\n<thead>{head}</thead>\n<tbody>{body}</tbody></table></div>',
    )


def column_table(columns: Mapping[str, Sequence[str]], left: Sequence[int] = (0,)) -> Block:
    """From each heading's cells."""
    return table(list(columns), zip(*columns.values(), strict=True), left)


def picture(source: str, alt: str, caption: str) -> Block:
    image = f'<img src="{escaped(source)}" alt="{escaped(alt)}">'
    return Block(html=f"<figure>{image}{_element('figcaption', caption)}</figure>")


def alert(block: Block) -> Block:
    return Block(block.text, f'<div class="alert">{block.html}</div>', urgent=True) if block.text else NOTHING


def warning_list(warnings: Sequence[str]) -> Block:
    return alert(bullets("Warnings", warnings))


def lines(*blocks: Block, between: str = "\n") -> Block:
    return Block(
        between.join(block.text for block in blocks if block.text),
        "\n".join(block.html for block in blocks if block.html),
    )


def sections(*blocks: Block) -> Block:
    return lines(*blocks, between="\n\n")


def left_out_rows(left_out: dict[str, int]) -> Block:
    reasons = "; ".join(f"{rows:,} {reason}" for reason, rows in left_out.items())
    total = counted(sum(left_out.values()), "row")
    return paragraph(f"Left out: {total} ({reasons}).", rest="  ") if left_out else NOTHING


def opening(title: str, sample: Sample) -> Block:
    subjects = "" if sample.counted is None else f" for {counted(sample.counted, 'subject')}"
    sites = f"from {counted(sample.blocks, 'site')}, " if sample.sites else ""
    competing = f", {sum(sample.competing.values()):,} competing" if sample.competing else ""
    counts = (
        f"{counted(sample.rows, 'row')}{subjects}, {counted(sample.events, 'event')}{competing} "
        f"({sample.censored / sample.subjects:.1%} censored), {sites}on {counted(sample.ranks, 'rank')}."
    )
    return lines(line(title, "h1"), line(counts), left_out_rows(sample.left_out), *map(paragraph, sample.notes))


def printable(words: str) -> str:
    """A name from a file must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in words)


def columns_taken(words: str) -> int:
    """On a terminal, a Chinese, Japanese or Korean character takes two, and a mark over or under a letter none."""
    if words.isascii():
        return len(words)
    spacing = (character for character in words if unicodedata.category(character) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in spacing)


def escaped(words: str) -> str:
    return html.escape(words if words.isprintable() else printable(words))


def _element(tag: str, words: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escaped(words)}</{tag}>"
