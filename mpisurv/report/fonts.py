"""Fonts for labels in any script, and a warning for the labels that still cannot be drawn."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpisurv.errors import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.text import Text

PLACEHOLDERS = re.compile(r"last ?resort|adobe ?(blank|notdef)", re.IGNORECASE)  # these have a box for every character
PLAIN_STYLES = ("regular", "book", "normal", "roman", "medium")
# Besides right-to-left scripts and vowel signs, these need shaping: Korean spelt in jamo, and Mongolian.
JOINED = re.compile("[\u1100-\u11ff\u1800-\u18af]")
MOST_NAMED = 3


@dataclass(frozen=True)
class Flaws:
    """The labels that will be drawn wrongly. They add across figures, so that one warning does for all."""

    boxed: frozenset[str] = frozenset()  # no font has one of their characters
    unshaped: frozenset[str] = frozenset()

    def __add__(self, other: "Flaws") -> "Flaws":
        return Flaws(self.boxed | other.boxed, self.unshaped | other.unshaped)

    @property
    def warnings(self) -> list[str]:
        sentences = []
        if self.boxed:
            sentences.append(
                f"No installed font has all the characters of {listed(sorted(self.boxed), MOST_NAMED)}, so figures "
                "show boxes for them. Install a font for that script, such as Noto (fonts-noto-core and "
                "fonts-noto-cjk on Debian), or copy its file into ~/.fonts, and draw the figures again."
            )
        if self.unshaped:
            sentences.append(
                f"This matplotlib cannot join or order the letters of {listed(sorted(self.unshaped), MOST_NAMED)}, "
                "so figures may misspell them. Install matplotlib 3.11 or later, and draw the figures again."
            )
        return [" ".join(sentences)] if sentences else []


@dataclass(frozen=True)
class Face:
    """An installed font, with those of the wanted characters that it has."""

    path: str
    family: str
    is_plain: bool  # neither bold nor italic
    glyphs: int
    characters: frozenset[str]


def labels(drawing: "Figure") -> list["Text"]:
    from matplotlib.text import Text

    return [text for text in drawing.findobj(Text) if text.get_visible() and text.get_text()]


def add_fallbacks(texts: Iterable["Text"]) -> None:
    """Give each label the installed fonts that it needs besides its own. None is searched for unless one does."""
    needs = {text: lacking for text in texts if (lacking := _lacking(text))}
    if not needs:
        return
    taken = {_open(path).family_name for text in needs for path in _files(text)}
    wanted = set[str]().union(*needs.values())
    faces = _chosen([face for face in _installed(wanted) if face.family not in taken], wanted)
    for face in faces:
        _register(face)
    for text, lacking in needs.items():
        own = text.get_fontfamily()
        added = [face.family for face in faces if face.characters & lacking]
        # Letters join only within one font, so a word of Urdu must not take half of them from the default.
        is_cursive = any(unicodedata.bidirectional(character) == "AL" for character in lacking)
        text.set_fontfamily([*added, *own] if is_cursive else [*own, *added])


def flaws(drawing: "Figure") -> Flaws:
    texts = labels(drawing)
    boxed = frozenset(text.get_text() for text in texts if _lacking(text))
    if can_shape():
        return Flaws(boxed)
    return Flaws(boxed, frozenset(text.get_text() for text in texts if any(map(_needs_shaping, text.get_text()))))


def can_shape() -> bool:
    """From 3.11, matplotlib lays text out with Raqm. Before that, it put characters side by side, left to right."""
    from matplotlib import ft2font

    return hasattr(ft2font, "__libraqm_version__")


def all_truetype(drawing: "Figure") -> bool:
    return all(map(_is_truetype, {path for text in labels(drawing) for path in _files(text)}))


def is_right_to_left(character: str) -> bool:
    return unicodedata.bidirectional(character) in ("R", "AL")


def _needs_shaping(character: str) -> bool:
    if is_right_to_left(character) or JOINED.match(character):
        return True
    is_mark = unicodedata.category(character) in ("Mn", "Mc")
    return is_mark and _script(character) not in ("COMBINING", "VARIATION")  # an accent sits well enough unaided


def _script(character: str) -> str:
    return unicodedata.name(character, "unnamed").split()[0]


def _lacking(text: "Text") -> set[str]:
    """The characters that none of a label's fonts has. Joiners and marks of direction need no glyph."""
    if text.get_text().isascii():
        return set()
    fonts = [_open(path) for path in _files(text)]
    drawn = {each for each in text.get_text() if unicodedata.category(each) not in ("Cc", "Cf")}
    return {each for each in drawn if not any(font.get_char_index(ord(each)) for font in fonts)}


def _files(text: "Text") -> Iterator[str]:
    """The font that matplotlib takes for each of a label's families."""
    from matplotlib.font_manager import findfont

    for family in text.get_fontfamily():
        properties = text.get_fontproperties().copy()
        properties.set_family(family)
        yield findfont(properties)


def _open(path: str) -> Any:
    """Not with matplotlib's `get_font`, whose cache would keep the files of a search open."""
    from matplotlib.ft2font import FT2Font

    return FT2Font(path)


def _installed(wanted: set[str]) -> list[Face]:
    """One face of each family. The disk is searched, as matplotlib's own list is never brought up to date."""
    from matplotlib import font_manager, ft2font, get_data_path

    known = {entry.fname for entry in font_manager.fontManager.ttflist}  # with any that the user has added
    faces = []
    for path in sorted(known.union(font_manager.findSystemFonts())):
        if Path(path).is_relative_to(get_data_path()):
            continue  # for mathematics, with symbols in the places of letters
        try:
            font = _open(path)
        except (OSError, RuntimeError):
            continue  # damaged, removed, or of a kind that FreeType cannot read
        if not font.scalable or ft2font.FaceFlags.COLOR in font.face_flags or PLACEHOLDERS.search(font.family_name):
            continue
        characters = frozenset(each for each in wanted if font.get_char_index(ord(each)))
        faces.append(Face(path, font.family_name, font.style_name.lower() in PLAIN_STYLES, font.num_glyphs, characters))
    best_last = sorted(faces, key=lambda face: (face.is_plain, face.glyphs))
    by_family = {face.family: face for face in best_last}
    return [face for face in by_family.values() if face.characters]


def _chosen(faces: list[Face], wanted: set[str]) -> list[Face]:
    """For each script, as few fonts as will do. Of equals, the one most like the default font, and fit for a PDF."""
    by_merit = sorted(
        faces,
        key=lambda face: (not face.is_plain, "Sans" not in face.family, not _is_truetype(face.path), face.family),
    )
    chosen: list[Face] = []
    left = wanted & set[str]().union(*(face.characters for face in faces))
    while left:
        script = _script(min(left))
        letters = {character for character in left if _script(character) == script}
        counts = [len(face.characters & letters) for face in by_merit]
        chosen.append(by_merit[counts.index(max(counts))])
        left -= chosen[-1].characters
    return chosen


def _register(face: Face) -> None:
    """Make the family's name lead to this very file, in this process alone. Of equal matches, the first wins."""
    from matplotlib.font_manager import FontEntry, fontManager

    entry = FontEntry(fname=face.path, name=face.family, weight=400, size="scalable")
    first = next((known for known in fontManager.ttflist if known.name == face.family), None)
    if first != entry:
        fontManager.ttflist.insert(0, entry)
        fontManager.addfont(face.path)  # which also makes it forget its earlier matches


def _is_truetype(path: str) -> bool:
    """Whether the outlines are TrueType's, and not PostScript's. The file's suffix does not tell."""
    with Path(path).open("rb") as file:
        header = file.read(16)
        if header.startswith(b"ttcf"):  # a collection, whose header ends with the place of its first font
            file.seek(int.from_bytes(header[12:]))
            header = file.read(4)
    return not header.startswith(b"OTTO")
