"""The table of a volume's peaks."""

import math
from collections.abc import Sequence
from typing import Any

from mpisurv.report.images import coordinate
from mpisurv.report.layout import NOTHING, Block, column_table, heading, lines, paragraph
from mpisurv.report.numbers import number
from mpisurv.trace.peaks import Peak

COLUMNS = ("peak", "x", "y", "z", "side", "effect", "folds_agreeing", "i", "j", "k", "source_i", "source_j", "source_k")


def peak_records(peaks: Sequence[Peak]) -> list[dict[str, Any]]:
    """What is not known is NaN or None."""
    records = []
    for rank, peak in enumerate(peaks, 1):
        place = peak.millimetres or (math.nan,) * 3
        values = (rank, *place, peak.side, peak.effect, peak.folds_agreeing, *peak.voxel, *peak.source_voxel)
        records.append(dict(zip(COLUMNS, values, strict=True)))
    return records


def peak_columns(peaks: Sequence[Peak]) -> dict[str, list[Any]]:
    records = peak_records(peaks)
    return {name: [record[name] for record in records] for name in COLUMNS}


def peaks_block(peaks: Sequence[Peak], folds: int, is_confirmed: bool) -> Block:
    if not peaks:
        return NOTHING
    columns = {"Peak": [str(rank + 1) for rank in range(len(peaks))]}
    if places := [peak.millimetres for peak in peaks if peak.millimetres]:
        columns |= {f"{name} (mm)": [coordinate(place[at]) for place in places] for at, name in enumerate("xyz")}
    else:
        columns["Index in the images"] = [", ".join(map(coordinate, peak.source_voxel)) for peak in peaks]
    if peaks[0].side:
        columns["Side"] = [peak.side or "" for peak in peaks]
    columns["Effect"] = [number(peak.effect, 3) for peak in peaks]
    columns["Brighter means"] = ["later" if peak.effect > 0 else "sooner" for peak in peaks]
    columns["Folds that agree"] = [f"{peak.folds_agreeing} of {folds}" for peak in peaks]
    words = [at for at, name in enumerate(columns) if name in ("Side", "Brighter means")]
    caution = "" if is_confirmed else " (not confirmed by held-out subjects: do not interpret)"
    return lines(
        heading(f"Peaks of the map{caution}"),
        column_table(columns, left=words),
        paragraph(
            "The effect is the change in log time for each unit of that voxel. A fold agrees if, within one voxel, "
            "its own map has the same sign and at least a third of its greatest size. Folds share rows, and often "
            "agree on noise, so that is no test."
        ),
    )
