"""What `simulate` wrote, and the truth that it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote

from mpisurv.arrays import Floats
from mpisurv.data.hdf5 import Header
from mpisurv.errors import counted
from mpisurv.report.images import coordinate, image_keys, images_block
from mpisurv.report.layout import line, lines, paragraph, table
from mpisurv.report.numbers import number
from mpisurv.report.report import Report

MOST_LISTED = 15  # coefficients; of more, the text has the first few and the last
FIRST_FEW = 10


def simulation_report(target: Path, header: Header, coefficients: Mapping[str, float], theta: Floats | None) -> Report:
    truth = [[name, number(value)] for name, value in coefficients.items()]
    wrote = line(f"Wrote {counted(header.rows, 'row')} to {target}. {header.notes[0]}")
    if len(truth) > MOST_LISTED:
        truth = [*truth[:FIRST_FEW], ["...", ""], truth[-1]]
    elsewhere = line("The true matrix is in the output of --json, and follows from the seed.")
    blocks = (
        lines(wrote, images_block(header.schema.image)),
        table(["Term", "True coefficient"], truth) if truth else elsewhere,
    )
    document = {
        "output": str(target),
        "rows": header.rows,
        "columns": header.schema.columns,
        "coefficients": coefficients,
        **image_keys(header.schema.image),
    }
    return Report(blocks, document if theta is None else {**document, "theta": theta})


def with_planted(report: Report, centre: Sequence[float], radius: float) -> Report:
    planted = paragraph(
        f"The effect is within {radius:g} mm of x, y, z = {', '.join(map(coordinate, centre))} mm, on the subject's "
        f"{'left' if centre[0] < 0 else 'right'}. Brighter voxels there mean a later event."
    )
    document = {**report.document, "planted": {"centre": centre, "radius": radius}}
    return replace(report, blocks=[*report.blocks, planted], document=document)


def with_sparse_truth(report: Report, target: Path) -> Report:
    advice = lines(
        line("These are log hazard ratios, and every other column's is zero."),
        line(f"To fit: mpisurv cox {quote(str(target))} --penalty stack --adjust age,sex,stage -o fit"),
    )
    return replace(report, blocks=[*report.blocks, advice])


def with_cohort_files(report: Report, subjects: Path, true_map: Path, mask: Path) -> Report:
    files = lines(
        line(f"The true map is {true_map}, and a mask of the brain is {mask}."),
        line(f"To fit: mpisurv trace {quote(str(subjects))} --id id --images {quote(str(subjects.parent))} -o fit"),
    )
    return replace(report, blocks=[*report.blocks, files])
