"""Blocks as HTML: a fragment for a notebook, or a whole page that needs no other file."""

from collections.abc import Mapping, Sequence
from typing import Any

from mpisurv.report.layout import Block, escaped, lines, signpost, table

# Every rule is under .mpisurv, and every colour is inherited or translucent, so a notebook's theme is kept.
STYLE = """
.mpisurv { line-height: 1.5; overflow-wrap: break-word; }
.mpisurv h1 { font-size: 1.5em; line-height: 1.25; margin: 0 0 .5em; }
.mpisurv h2 { font-size: 1.1em; line-height: 1.3; margin: 1.8em 0 .5em; break-after: avoid; }
.mpisurv p, .mpisurv ul { margin: .5em 0; max-width: 48em; }
.mpisurv ul { padding-left: 1.3em; }
.mpisurv li + li { margin-top: .3em; }
.mpisurv .scrolls { overflow-x: auto; margin: .7em 0 1em; }
.mpisurv table { border-collapse: collapse; margin: 0; font-size: .93em; font-variant-numeric: tabular-nums; }
.mpisurv th, .mpisurv td { padding: .3em .7em; text-align: right; border-bottom: 1px solid #8884; }
.mpisurv th { vertical-align: bottom; border-bottom: 2px solid #888a; }
.mpisurv td { vertical-align: top; white-space: nowrap; }
.mpisurv .words { text-align: left; white-space: pre-wrap; }
.mpisurv .alert { margin: 1em 0; padding: .4em 1em; border-left: 4px solid #d55e00; background: #e69f0022; }
.mpisurv .alert h2 { margin-top: .4em; }
"""
PAGE_STYLE = """
body { max-width: 56rem; margin: 0 auto; padding: 2.5rem 1rem; font-family: system-ui, sans-serif;
  color: #1c2128; background: white; }
figure { margin: 1.5em 0 2.5em; }
img { display: block; max-width: min(100%, 48rem); max-height: 56rem; }
figcaption { max-width: 48em; margin-top: .4em; }
figcaption, footer { font-size: .9em; color: #4b5561; }
footer td + td { overflow-wrap: anywhere; }
@media screen and (max-width: 40rem) {
  body { padding-top: 1rem; font-size: .95rem; }
  .mpisurv table { font-size: .85em; }
  .mpisurv th, .mpisurv td { padding-inline: .4em; }
  /* A shadow at the right edge says that the table goes on. */
  .scrolls { background: linear-gradient(white, white) right / 1em 100% no-repeat local,
    linear-gradient(to left, #0004, #0000) right / 1em 100% no-repeat; }
}
@page { margin: 18mm 15mm; }
@media print {
  body { max-width: none; padding: 0; font-size: 10pt; }
  figure, footer, tr, .alert { break-inside: avoid; }
  img { max-width: min(100%, 150mm); max-height: 150mm; }
  .mpisurv .scrolls { overflow: visible; }
  .mpisurv th, .mpisurv td { padding: .15em .5em; }
}
"""
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body class="mpisurv">
<main>
{main}
</main>
<footer>
{footer}
</footer>
</body>
</html>
"""


def fragment(blocks: Sequence[Block]) -> str:
    """The last two classes keep a notebook from reading a $ in a name as mathematics."""
    return f'<div class="mpisurv tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>\n{_urgent_first(blocks)}</div>'


def page(blocks: Sequence[Block], origin: Mapping[str, Any], seconds: Mapping[str, float]) -> str:
    """The first line of the first block is the title."""
    return PAGE.format(
        title=escaped(blocks[0].text.partition("\n")[0]),
        style=STYLE + PAGE_STYLE,
        main=_urgent_first(blocks),
        footer=_provenance(origin, seconds).html,
    )


def _urgent_first(blocks: Sequence[Block]) -> str:
    opening, *rest = blocks
    return lines(opening, *sorted(rest, key=lambda block: not block.urgent)).html


def _provenance(origin: Mapping[str, Any], seconds: Mapping[str, float]) -> Block:
    def described(file: Mapping[str, Any]) -> str:
        return file["path"] + (f" ({file['bytes']:,} bytes, changed {file['modified']})" if "bytes" in file else "")

    facts = [
        ("Program", f"mpisurv {origin['version']}"),
        ("Command", origin.get("command")),
        *(("Input", described(file)) for file in origin.get("inputs", ())),
        *((name.title(), origin.get(name)) for name in ("ranks", "seed", "started")),
        ("Seconds", f"{seconds['total']:,.2f}" if "total" in seconds else None),
    ]
    rows = ([name, str(value)] for name, value in facts if value is not None)
    return lines(signpost("Provenance"), table(["Item", "Value"], rows, left=(0, 1)))
