"""Commands for the papers' designs and experiments."""

import inspect
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpisurv.cli import images
from mpisurv.cli.job import Job
from mpisurv.cli.options import Folder, Force, Seed
from mpisurv.design.terms import MAX_COLUMNS
from mpisurv.errors import InputError, require_among
from mpisurv.job import progress
from mpisurv.job.output import Output, digest

DESIGNS = ("distributed", "scalable", "sequential", "trace")
STUDIES = ("distributed", "nhanes", "scalable", "pbc", "sequential", "trace", "default")


def simulate(
    job: Job,
    design: Annotated[str, Argument(metavar="DESIGN", help=f"One of {', '.join(DESIGNS)}.")],
    out: Annotated[Path, Argument(metavar="OUT.h5", help="The file to write.")],
    rows: Annotated[float, Option(metavar="N", help="Such as 1e6.")] = 8192,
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
    """Write simulated data from one of the papers' designs, at any size."""
    from mpisurv.data.hdf5 import Header
    from mpisurv.data.writing import RowWriter
    from mpisurv.report.data import simulation_report
    from mpisurv.studies import designs
    from mpisurv.studies.simulation import simulated_chunks

    require_among("DESIGN", design, DESIGNS)
    if not (1 <= rows <= 1e12 and rows.is_integer()):
        raise InputError(f"--rows must be a whole number from 1 to 1e12, not {rows:g}.")
    make = getattr(designs, design)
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
    chosen = make(**given, **{"seed": seed} if design == "trace" else {})
    schema, theta = designs.schema_of(chosen), getattr(chosen, "theta", None)
    note = f"Simulated from the {design} design, with seed {seed}."
    header = Header(int(rows), schema, frozenset(["x", "time", "event"]), {}, (note,))
    target = job.reserve(Output.hdf5(out, force), [])
    with progress.stage("simulating"):
        chunks = simulated_chunks(chosen, header.rows, seed, job.comm)
        if job.comm.is_root:
            with target.staged() as draft:
                needed = header.rows * (
                    9 + (len(schema.columns) if theta is None else theta.size) * (4 if float32 else 8)
                )
                if needed > (free := shutil.disk_usage(draft.parent).free):
                    raise InputError(f"{out} would take {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free.")
                RowWriter.create(draft, header, "f4" if float32 else "f8").write_all(chunks)
        else:
            list(chunks)  # sends this rank's chunks; yields none
    job.deliver(lambda: simulation_report(out, header, chosen.coefficients, theta))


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
    from mpisurv.studies.study import Findings, Plan, study_report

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
    runs: dict[str, Callable[[Plan], Findings]] = {
        "distributed": distributed.run,
        "scalable": scalable.run,
        "pbc": real_data.pbc,
        "sequential": sequential.run,
        "trace": trace.run,
        "default": partial(default.run, nhanes=nhanes, french=french),
    }
    with job.resumable(output, lambda: identity, shared=bool(part)) as checkpoint:
        plan = Plan(job.comm, seed, quick, replications, checkpoint, (place - 1, parts))
        findings = real_data.nhanes(plan, data) if data else runs[study](plan)
    finished = f"Part {part} is in {checkpoint.folder}. The same command without --part writes the results."
    job.deliver(
        lambda: Report([line(finished)], {"part": part}) if part else study_report(study, findings, plan), folder
    )
