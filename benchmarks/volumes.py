"""Whole volumes, on cohorts built from a grey-matter template: what is found, false alarms, and time and memory.

The template is a NIfTI file in MNI space with voxels of 1 mm, such as the ICBM 152 2009a grey-matter map.
"""

import csv
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from brains import EFFECTS, OF_AGE, Brains, dice, outcomes
from harness import Results, mpisurv, parser, scratch, warm_up

from mpisurv.arrays import Floats
from mpisurv.data.blocks import Blocks, Grouping
from mpisurv.settings import TraceSettings
from mpisurv.trace.regression import trace

PARTS = ("found", "alarms", "cost")
TESTED = 1000  # subjects
PLANTED_AT = -20  # y, in mm
NULLS = ("Pure noise", "Only age", "Only the scanner")
SCANNER_GAINS = np.array([0.94, 1.0, 1.06])
SCANNER_EFFECTS = np.array([-0.7, 0.0, 0.7])  # on log time


def write_cohort(folder: Path, brains: Brains, subjects: int, seed: int, suffix: str = ".nii") -> dict[str, Path]:
    """One set of volumes, with a table of outcomes for each effect."""
    random = np.random.default_rng(seed)
    folder.mkdir()
    maps = {effect: brains.true_map(effect) for effect in EFFECTS}
    ages = random.standard_normal(subjects)
    means = np.empty((subjects, len(maps)))
    for subject, age in enumerate(ages):
        volume = brains.volume(age, random)
        nibabel.save(nibabel.Nifti1Image(volume, brains.affine), folder / f"s{subject}{suffix}")
        means[subject] = [np.vdot(theta, volume - brains.usual(age)) - OF_AGE * age for theta in maps.values()]
    tables = {effect: folder / f"{effect}.csv" for effect in maps}
    for table, mean in zip(tables.values(), means.T, strict=True):
        seen = outcomes(mean, random)
        rows = zip((f"s{subject}" for subject in range(subjects)), seen.time, seen.event * 1, ages, strict=True)
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "time", "event", "age"), *rows])
    return tables


def found(results: Results, template: Path, folder: Path, subjects: int, repeats: int) -> None:
    brains = Brains.of(template, 4)
    index = round((PLANTED_AT - brains.affine[1, 3]) / brains.affine[1, 1])
    at_8_mm = "x".join(str(size // 2) for size in brains.template.shape[::2])
    ways = {
        "**The default**": [],
        "The right slice": ["--slice", index, "--resize", at_8_mm],
        "The brightest slice": ["--resize", at_8_mm],
        "Ridge on all voxels": ["--penalty", "ridge"],
    }
    tests = write_cohort(folder / "test", brains, TESTED, seed=0)
    scores: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for seed in range(1, repeats + 1):
        for effect, table in write_cohort(folder / "train", brains, subjects, seed).items():
            for way, options in ways.items():
                mpisurv("trace --force", table, "--images", table.parent, "-o", folder / "fit", *options, ranks=2)
                scored = mpisurv("score", folder / "fit", tests[effect], "--images", folder / "test", ranks=2)
                overlap = dice(nibabel.load(folder / "fit/theta.nii.gz"), effect, brains) if "slice" not in way else 0
                scores.setdefault((way, effect), []).append((scored.summary["concordance"], overlap))
        shutil.rmtree(folder / "train")
    columns = {"Fit": ""} | {
        f"{effect}{what}": style for effect in EFFECTS for what, style in (("", ".3f"), (", Dice", ".2f"))
    }
    results.table(f"Concordance on {TESTED:,} new subjects: means over {repeats} cohorts of {subjects}", columns)
    for way in ways:
        means = np.ravel([np.mean(scores[way, effect], axis=0) for effect in EFFECTS])
        results.add(way, *(value or None for value in means), each=[scores[way, effect] for effect in EFFECTS])


def null_cohorts(brains: Brains, subjects: int, seed: int) -> Iterator[Blocks]:
    """One for each of the NULLS. The images change with age in all."""
    random = np.random.default_rng(seed)
    ages = random.standard_normal((subjects, 1))
    volumes: Floats = np.array([brains.volume(age, random) for age in ages[:, 0]], float)
    yield Blocks.from_arrays(ages[:, :0], outcomes(np.zeros(subjects), random), images=volumes)
    yield Blocks.from_arrays(ages, outcomes(-OF_AGE * ages[:, 0], random), images=volumes)
    scanners = random.integers(len(SCANNER_GAINS), size=subjects)
    volumes *= SCANNER_GAINS[scanners, None, None, None]
    blocks = Blocks.from_arrays(ages[:, :0], outcomes(SCANNER_EFFECTS[scanners], random), images=volumes)
    yield replace(blocks, sites=Grouping("scanner", ["a", "b", "c"], scanners))


def alarms(results: Results, template: Path, subjects: int, cohorts: int) -> None:
    brains = Brains.of(template, 8)
    verdicts = [
        [trace(blocks, TraceSettings()).verdict for blocks in null_cohorts(brains, subjects, seed)]
        for seed in range(cohorts)
    ]
    results.table(f"Verdicts on {cohorts} cohorts of {subjects}", {"What matters": "", '"The images help"': "d"})
    for null, own in zip(NULLS, zip(*verdicts, strict=True), strict=True):
        gaps = [(each.loss[2].value, each.loss[2].standard_error) for each in own]
        results.add(null, sum(each.images_help for each in own), gaps=gaps)


def cost(results: Results, template: Path, folder: Path, subjects: int, sizes: list[int]) -> None:
    columns = {"Voxels, mm": "d", "Files to report, s": ".1f", "Peak MB": ",.0f", "`convert`, s": ".1f"}
    columns |= {"Its peak MB": ",.0f", "On a quarter of the subjects": ",.0f"}
    results.table(f"{subjects} gzipped subjects, on two ranks", columns)
    for size in sizes:
        table = write_cohort(folder / "cost", Brains.of(template, size), subjects, 1, ".nii.gz")["Hippocampi"]
        quarter = folder / "quarter.csv"
        quarter.write_text("".join(table.read_text().splitlines(keepends=True)[: 1 + subjects // 4]))
        whole = mpisurv("trace --force", table, "--images", table.parent, "-o", folder / "fit", ranks=2)
        converted, fewer = (
            mpisurv("convert --force", each, folder / "data.h5", "--images", table.parent, ranks=2)
            for each in (table, quarter)
        )
        cells = whole.whole, whole.peak, converted.whole, converted.peak, fewer.peak
        results.add(size, *cells, stages=whole.summary["seconds"])
        shutil.rmtree(table.parent)


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("template", type=Path)
    command.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    command.add_argument("--subjects", type=int, default=400)
    command.add_argument("--repeats", type=int, default=3, help="Cohorts with planted effects.")
    command.add_argument("--cohorts", type=int, default=100, help="Of each kind with none.")
    command.add_argument("--sizes", type=int, nargs="+", default=[2, 1], help="Of the timed files' voxels, in mm.")
    options = command.parse_args(arguments)
    results = Results(options.out, "volumes")
    warm_up()
    with scratch(options.scratch) as folder:
        if "found" in options.only:
            found(results, options.template, folder, options.subjects, options.repeats)
        if "alarms" in options.only:
            alarms(results, options.template, options.subjects, options.cohorts)
        if "cost" in options.only:
            cost(results, options.template, folder, options.subjects, options.sizes)


if __name__ == "__main__":
    main()
