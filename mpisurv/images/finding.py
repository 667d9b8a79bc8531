"""Finding NIfTI files from a folder or a pattern, and telling from each one's path whose it is."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpisurv.design.levels import as_label
from mpisurv.errors import InputError, listed

SUFFIX = r"\.nii(?:\.gz)?"
BIDS_SUBJECT = re.compile(r"(?:^|/)sub-([^\W_]+)(?=[/_.])")
IN_A_FOLDER = ("*", "sub-*/anat/*", "sub-*/ses-*/anat/*")
WILD_CARD = re.compile(r"(\{id\}|(?<![^/])\*\*/|\*+)")
# Beside *, an identifier is made of whole words. Otherwise {id}* would take 12 for subject 1.
NOT_AFTER_WORD = r"(?<![^\W_])"
NOT_BEFORE_WORD = r"(?![^\W_])"


@dataclass(frozen=True)
class SubjectFile:
    folder: str  # which all files share, so that it names no subject
    rest: str  # of the path
    name: str  # what stands for {id}, or else the file's name without its suffix
    label: str | None  # 01, if BIDS would call this subject sub-01

    @property
    def path(self) -> str:
        return self.folder + self.rest

    @property
    def pattern(self) -> str:
        """One that finds such a file for every subject."""
        own, wild = (f"sub-{self.label}", "sub-{id}") if self.label else (self.name, "{id}")
        return self.folder + re.sub(NOT_AFTER_WORD + re.escape(own) + NOT_BEFORE_WORD, wild, self.rest)

    @property
    def subject(self) -> str:
        """As messages name it."""
        return f"sub-{self.label}" if self.label and "/" in self.rest else self.name

    @property
    def contrast(self) -> str | None:
        """Such as T1w, if it was found in a BIDS folder."""
        found = re.search(rf"/anat/sub-[^/]*_([^/_]+){SUFFIX}$", self.rest)
        return found[1] if found else None


def find_files(source: str) -> list[SubjectFile]:
    """`source` is a folder, or a path with {id}, * or ** in it."""
    source = str(Path(source, "*") if Path(source).name == "**" else Path(source))
    is_pattern = WILD_CARD.search(source)
    patterns = [source] if is_pattern else [str(Path(source, pattern)) for pattern in IN_A_FOLDER]
    files = [file for pattern in patterns for file in _matching(pattern)]
    if not files:
        raise InputError(
            f"--images {source} matches no file. Give a .npy or .npz stack, a folder of ID.nii.gz files, "
            "a BIDS folder with sub-*/anat in it, or a path to NIfTI files with {id} or * in it."
        )
    return files


def by_identifier(files: Sequence[SubjectFile]) -> dict[str, list[int]]:
    """The positions of the files that each identifier fits. A file's own name comes before another's BIDS label."""
    named: dict[str, list[int]] = {}
    labelled: dict[str, list[int]] = {}
    for position, file in enumerate(files):
        named.setdefault(file.name, []).append(position)
        for identifier in (file.label, f"sub-{file.label}") if file.label else ():
            labelled.setdefault(identifier, []).append(position)
    return labelled | named


def require_one_kind_each(source: str, files_of: Mapping[str, Sequence[SubjectFile]]) -> None:
    """Refuse a subject with several files, and a T2w that would stand in for a missing T1w."""
    contrasts = {files[0].contrast: files[0] for files in files_of.values() if files[0].contrast}
    if unclear := [subject for subject, files in files_of.items() if len(files) > 1]:
        examples = files_of[unclear[0]]
        fault = f"more than one image of {listed(unclear, 3)}. Those of {unclear[0]!r} are"
    elif len(contrasts) > 1:
        examples = list(contrasts.values())
        fault = "images of different kinds for different subjects, such as"
    else:
        return
    raise InputError(
        f"{source} has {fault} {listed((file.rest for file in examples), 8)}. "
        f"Give a path that fits one image of the same kind for each subject, such as --images '{examples[0].pattern}'."
    )


def _matching(pattern: str) -> Iterator[SubjectFile]:
    """A glob, with * for {id}, finds the paths. A regular expression then sifts them, and picks out the identifier."""
    pieces = WILD_CARD.split(pattern)  # text and wild cards in turn
    wide = "".join(piece if at % 2 else glob.escape(piece) for at, piece in enumerate(pieces))
    wide = re.sub(r"\**\{id\}(?:\{id\}|\*)*", "*", wide)
    expression = re.compile(_expression(pieces))
    folder = pieces[0][: pieces[0].rfind("/") + 1]
    for path in sorted(set(glob.glob(wide, recursive=True))):  # noqa: PTH207  (the pattern may be absolute)
        if match := expression.fullmatch(path):
            yield _subject_file(folder, path.removeprefix(folder), match.groupdict().get("id"))


def _expression(pieces: Sequence[str]) -> str:
    parts = []
    for at, piece in enumerate(pieces):
        if at % 2 == 0:
            parts.append(re.escape(piece))
        elif piece == "{id}":
            parts.append("(?P=id)" if "{id}" in pieces[1:at:2] else "(?P<id>[^/]+?)")
        elif piece == "**/":
            parts.append("(?:.*/)?")
        else:
            before = NOT_BEFORE_WORD if "".join(pieces[:at]).endswith("{id}") else ""
            after = NOT_AFTER_WORD if "".join(pieces[at + 1 :]).startswith("{id}") else ""
            parts.append(f"{before}[^/]*{after}")
    if not pieces[-1]:  # a wild card at the end leaves out other files, such as BIDS's .json
        parts.append(SUFFIX if pieces[-2] == "{id}" else r"(?:(?<=\.nii)|(?<=\.nii\.gz))")
    return "".join(parts)


def _subject_file(folder: str, rest: str, given: str | None) -> SubjectFile:
    """`given` is what stood for {id}."""
    name = given or re.sub(f"{SUFFIX}$", "", Path(rest).name)
    labels = BIDS_SUBJECT.findall(rest)
    label = labels[-1] if labels else None
    if given and label != given.removeprefix("sub-"):  # the pattern has the last word on who it is
        label = None
    return SubjectFile(folder, rest, as_label(name.strip()), label)
