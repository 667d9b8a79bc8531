"""Writing results so that they appear whole or not at all, and nothing else is lost."""

import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpisurv.errors import InputError, writing
from mpisurv.wording import option

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
FIGURE_FORMATS = ("png", "svg", "pdf")
FIGURE_RECORD = "figure_files"  # in summary.json: the digest of each figure's file, by name
FILE_RECORD = "files"  # and the names of the other files
# Users give these names to files of their own. So one is removed only if the earlier run says that it wrote it.
COMMON_NAMES = {
    "fit": (
        "effects.csv",
        "residuals.csv",
        "schoenfeld.csv",
        "competing_events.csv",
        "peaks.csv",
        "theta.npy",
        "path.csv",
    ),
    "Kaplan-Meier estimate": ("cumulative_incidence.csv",),
}

# What --force replaces in each kind of result folder. The first file marks the kind. A .png stands for any format.
RESULT_FILES = {
    "fit": "model.h5 coefficients.csv coefficients.png weights.png kaplan_meier.png baseline_hazard.csv "
    "baseline_hazard.png precision.csv precision.png theta.csv theta.nii.gz cross_validation.csv "
    "cross_validation.png heat_map.png heat_map_overlay.png peaks.png effects.png interactions.png schoenfeld.png "
    "path.png",
    "Kaplan-Meier estimate": "kaplan_meier.csv kaplan_meier.png cumulative_incidence.png",
    "scan": "scan.csv volcano.png quantiles.png",
    "description": "baseline_table.csv",
    "scoring": "scores.csv calibration.csv calibration.png",
    "comparison": "comparison.csv comparison.png calibration.csv calibration.png",
    "study": "table-*.csv figure-*.png",
}
# All that could be written before summaries recorded their figures. In such a folder, any other is the user's.
UNRECORDED_FIGURES = (
    "coefficients.png weights.png kaplan_meier.png baseline_hazard.png precision.png cross_validation.png "
    "heat_map.png heat_map_overlay.png calibration.png comparison.png"
)


@dataclass(frozen=True)
class Output:
    """A file to write or, given `patterns`, a folder in which the files that match them are ours.

    Other files in such a folder are the user's, and are never touched.
    """

    path: Path
    force: bool = False
    patterns: tuple[str, ...] = ()
    prune: bool = True  # whether earlier files that are not replaced are removed
    figure_format: str = "png"
    common: tuple[str, ...] = ()  # those of the patterns that are among the COMMON_NAMES

    @classmethod
    def hdf5(cls, path: Path, force: bool) -> "Output":
        """The suffix guards a table that ends up last because OUT was forgotten."""
        if path.suffix.lower() not in HDF5_SUFFIXES:
            raise InputError(f"The last argument is the file to write, and must end in .h5. {path} does not.")
        return cls(path, force)

    @classmethod
    def results(cls, kind: str, path: Path, force: bool, figure_format: str = "png") -> "Output":
        """A study's patterns could match the user's own tables, so it removes none."""
        common = COMMON_NAMES.get(kind, ())
        patterns = ("summary.json", "report.html", *RESULT_FILES[kind].split(), *common)
        return cls(path, force, patterns, kind != "study", figure_format, common)

    def check(self, inputs: Sequence[Path] = (), written: Collection[str] = ()) -> None:
        """Refuse now, before the work starts, whatever would stop the writing.

        A file with a common name is in the way only once it is known to be `written`.
        """
        with writing(self.path):
            if self.path.exists() and not (self.path.is_dir() if self.patterns else self.path.is_file()):
                kind = "folder" if self.patterns else "file"
                raise InputError(f"{self.path} exists and is not a {kind}. Choose another output.")
            for earlier in self._earlier():
                if any(source.exists() and earlier.samefile(source) for source in inputs):
                    raise InputError(f"{earlier} is an input of this command. Choose another output.")
                if not self.force and (earlier.name not in self.common or earlier.name in written):
                    raise InputError(f"{earlier} already exists. Choose another output, or give {option('force')}.")
            tempfile.TemporaryFile(dir=self._nearest_folder()).close()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write to, in a scratch folder. It takes the output's place if all goes well."""
        with writing(self.path), tempfile.TemporaryDirectory(prefix=".mpisurv-", dir=self._nearest_folder()) as scratch:
            draft = Path(scratch, "draft")
            if self.patterns:
                draft.mkdir()
            yield draft
            written = {str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file()}
            self.check(written=written)  # another job may have finished in the meantime
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.is_dir():
                draft.replace(self.path)
                return
            stale = [path for path in self._removable() if str(path.relative_to(self.path)) not in written]
            for name in sorted(written, key=lambda name: name == "summary.json"):  # last, as the mark of a whole result
                (self.path / name).parent.mkdir(exist_ok=True)
                (draft / name).replace(self.path / name)
            for path in stale:
                path.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Refuse if another job is writing here. The lock ends with its process, however that ends."""
        key = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:16]
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)  # first, so that every job locks in one place
            path = self._nearest_folder() / f".mpisurv-{key}.lock"
            lock = path.open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"Another job is already working on {self.path}. Choose another output.") from error
            except OSError:
                pass  # some cluster file systems have no locks; the check before the last rename remains
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def _earlier(self) -> list[Path]:
        """The files that may be overwritten."""
        if not self.patterns:
            return [self.path] if self.path.exists() else []
        return self._matching(in_format(pattern, self.figure_format) for pattern in self.patterns)

    def _removable(self) -> list[Path]:
        """The files of an earlier run.

        A name does not show that a figure is ours, as users convert ours to other formats and edit them.
        So one is removed only if it is, byte for byte, what the earlier summary.json records.
        """
        summary = self.path / "summary.json"
        recorded = _record(summary, FIGURE_RECORD, dict)
        unwritten = set(self.common) - set(_record(summary, FILE_RECORD, list) or ())
        by_name = self._matching(each for each in self.patterns if self.prune and each not in unwritten)
        if recorded is None:
            return [path for path in by_name if path.suffix != ".png" or path.name in UNRECORDED_FIGURES.split()]
        figures = [pattern for pattern in self.patterns if pattern.endswith(".png")]
        found = self._matching(in_format(pattern, each) for pattern in figures for each in FIGURE_FORMATS)
        unchanged = [path for path in found if path.name in recorded and _has_digest(path, recorded[path.name])]
        return [path for path in by_name if path.suffix != ".png"] + unchanged

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        return [found for pattern in patterns for found in sorted(self.path.glob(pattern))]

    def _nearest_folder(self) -> Path:
        """On the output's own file system, so that a rename is all it takes."""
        path = self.path.absolute()
        return path if path.is_dir() else next(folder for folder in path.parents if folder.exists())


def in_format(name: str, figure_format: str) -> str:
    """The file of a figure, which is known as NAME.png. Any other name stays as it is."""
    return f"{name.removesuffix('.png')}.{figure_format}" if name.endswith(".png") else name


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _has_digest(path: Path, expected: str) -> bool:
    try:
        return digest(path) == expected
    except OSError:
        return False


def _record(summary: Path, key: str, kind: type) -> Any:
    """None for a summary with no record, as from a release that wrote only PNG."""
    try:
        return kind(json.loads(summary.read_bytes())[key])
    except OSError:
        return {}  # there was no earlier run
    except (ValueError, KeyError, TypeError):
        return None


def refuse_other_results(kind: str, path: Path) -> None:
    for other, names in RESULT_FILES.items():
        mark, *_ = names.split()
        if other != kind and any(path.glob(mark)):
            raise InputError(f"{path} holds the results of a {other}, which this would spoil. Choose another output.")
