"""Commands for the papers' designs and experiments."""

import inspect
import math
import shutil
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpisurv.cli import images
from mpisurv.cli.job import Job
from mpisurv.cli.options import Folder, Force, Seed
from mpisurv.design.terms import MAX_COLUMNS
from mpisurv.errors import InputError, require_among
from mpisurv.job import progress
from mpisurv.job.output import HDF5_SUFFIXES, Output, digest

DESIGNS = ("distributed", "scalable", "sequential", "trace", "volumes", "wide")
DEFAULT_ROWS = {"volumes": 200.0, "wide": 400.0}
OUTCOME_BYTES = 9  # a time and an event
STUDIES = ("distributed", "nhanes", "scalable", "pbc", "sequential", "trace", "default")


def simulate(
    job: Job,
    design: Annotated[str, Argument(metavar="DESIGN", help=f"One of {', '.join(DESIGNS)}.")],
    out: Annotated[Path, Argument(metavar="OUT", help="The .h5 file to write or, for volumes, a folder.")],
    rows: Annotated[float | None, Option(metavar="N", help="Such as 1e6. Default: the design's.")] = None,
    columns: Annotated[int | None, Option(metavar="P", min=1, max=MAX_COLUMNS, help="Besides the intercept.")] = None,
    censored: Annotated[float | None, Option(metavar="SHARE", help="Such as 0.4.")] = None,
    r2: Annotated[float | None, Option("--r2", metavar="R2", help="For distributed. Default: 0.5.")] = None,
    example: Annotated[int | None, Option(metavar="1|2|3", help="For scalable. Default: 1.")] = None,
    shape: Annotated[str | None, Option(metavar="RxC", help="For trace. Default: 20x20.")] = None,
    errors: Annotated[str | None, Option(metavar="LAW", help="For trace: normal, lognormal or cauchy.")] = None,
    float32: Annotated[bool, Option("--float32", help="Store x in half the space.")] = False,
    seed: Seed = 1,
    force: Force = False,
) -> None:
    """Write simulated data, at any size: one of the papers' designs, brain volumes, or thousands of genes."""
    from mpisurv.data.hdf5 import Header
    from mpisurv.data.writing import RowWriter
    from mpisurv.report.report import Report
    from mpisurv.report.simulation import simulation_report, with_cohort_files, with_planted, with_sparse_truth
    from mpisurv.studies import designs, volumes, wide
    from mpisurv.studies.simulation import simulated_chunks

    require_among("DESIGN", design, DESIGNS)
    is_volumes = design == "volumes"
    is_folder = is_volumes and out.suffix.lower() not in HDF5_SUFFIXES
    if rows is None:
        rows = DEFAULT_ROWS.get(design, 8192.0)
    if not (1 <= rows <= 1e12 and rows.is_integer()):
        raise InputError(f"--rows must be a whole number from 1 to 1e12, not {rows:g}.")
    if is_folder and not find_spec("nibabel"):
        raise InputError("Writing NIfTI files needs nibabel: `pip install nibabel`. Or end OUT in .h5.")
    make = getattr({"volumes": volumes, "wide": wide}.get(design, designs), design)
    given = {
        "columns": columns,
        "censored": censored,
        "r2": r2,
        "example": example,
        "shape": images.shape("--shape", shape),
        "errors": errors,
    }
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() - inspect.signature(make).parameters.keys():
        raise InputError(f"--{name} has no meaning in the {design} design.")
    if design == "trace":
        given["seed"] = seed  # of the true matrix
    chosen = make(**given)
    schema = designs.schema_of(chosen)
    chunks = simulated_chunks(chosen, int(rows), seed, job.comm)
    if is_volumes and not is_folder:
        schema, chunks = volumes.as_converted(schema, chunks)
    note = f"Simulated from the {design} design, with seed {seed}."
    header = Header(int(rows), schema, frozenset(["x", "time", "event"]), {}, (note,))
    cells = len(schema.columns) + (math.prod(schema.image.shape) if schema.image else 0)
    cell_bytes = 4 if float32 or is_folder else 8
    needed = header.rows * (OUTCOME_BYTES + cells * cell_bytes)
    target = job.reserve(Output(out, force, volumes.FILES) if is_folder else Output.hdf5(out, force), [])
    with progress.stage("simulating"):
        if job.comm.is_root:
            with target.staged() as draft:
                if needed > (free := shutil.disk_usage(draft.parent).free):
                    raise InputError(f"{out} would take {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free.")
                if is_folder:
                    volumes.write_cohort(draft, chosen, chunks, header.rows)
                else:
                    RowWriter.create(draft, header, "f4" if float32 else "f8").write_all(chunks)
        else:
            list(chunks)  # sends this rank's chunks; yields none

    def report() -> Report:
        written = simulation_report(out, header, chosen.coefficients, chosen.theta if design == "trace" else None)
        if design == "wide":
            written = with_sparse_truth(written, out)
        if is_volumes:
            written = with_planted(written, volumes.CENTRE, volumes.RADIUS)
        if is_folder:
            written = with_cohort_files(written, out / volumes.TABLE, out / volumes.TRUE_MAP, out / volumes.MASK)
        return written

    job.deliver(report)


def reproduce(
    job: Job,
    study: Annotated[str, Argument(metavar="STUDY", help=f"One of {', '.join(STUDIES)}.")],
    data: Annotated[Path | None, Argument(metavar="[TABLE]", help="For nhanes: your copy of the data.")] = None,
    nhanes: Annotated[Path | None, Option(metavar="TABLE", help="For default: also test it on NHANES.")] = None,
    french: Annotated[Path | None, Option(metavar="TABLE", help="For default: and on the French claims.")] = None,
    quick: Annotated[bool, Option("--quick", help="A few small replications, to see that it runs.")] = False,
    replications: Annotated[int | None, Option(metavar="B", min=1, max=100_000, help="Default: the study's.")] = None,
    seed: Seed = 1,
    part: Annotated[str | None, Option(metavar="I/N", help="Run one share, for a job array.")] = None,
    output: Folder = None,
    force: Force = False,
) -> None:
    """Run one of the papers' experiments, or the study of the default method. Ranks share the replications."""
    from mpisurv.data.loading import require_file
    from mpisurv.report.layout import line
    from mpisurv.report.report import Report
    from mpisurv.studies import default, distributed, real_data, scalable, sequential, trace
    from mpisurv.studies.study import StudyFindings, StudyPlan, study_report

    require_among("STUDY", study, STUDIES)
    if (study == "nhanes") != (data is not None):
        raise InputError("The nhanes study, and no other, takes a table. docs/studies.md says how to build it.")
    if (nhanes or french) and study != "default":
        raise InputError("--nhanes and --french go with the study named default.")
    place, parts = map(int, images.parsed("--part", part, r"(\d+)/(\d+)", "3/10") or (1, 1))
    if not 1 <= place <= parts or (part and not output):
        raise InputError("--part I/N needs I from 1 to N, and -o.")
    tables = [table for table in (data, nhanes, french) if table]
    folder = job.result_folder("study", output, force, tables, shared=bool(part))
    digests = []
    for table in tables if job.comm.is_root else ():
        require_file(table)
        digests.append(digest(table))
    identity = {"study": study, "data": digests, "seed": seed, "quick": quick, "replications": replications}
    runs: dict[str, Callable[[StudyPlan], StudyFindings]] = {
        "distributed": distributed.run,
        "scalable": scalable.run,
        "pbc": real_data.pbc,
        "sequential": sequential.run,
        "trace": trace.run,
        "default": partial(default.run, nhanes=nhanes, french=french),
    }
    with job.resumable(output, lambda: identity, shared=bool(part)) as checkpoint:
        plan = StudyPlan(job.comm, seed, quick, replications, checkpoint, (place - 1, parts))
        findings = real_data.nhanes(plan, data) if data else runs[study](plan)
    finished = f"Part {part} is in {checkpoint.folder}. The same command without --part writes the results."
    job.deliver(
        lambda: Report([line(finished)], {"part": part}) if part else study_report(study, findings, plan), folder
    )
