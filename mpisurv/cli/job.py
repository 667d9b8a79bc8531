"""What every command does around its own work: ranks, threads, progress, and delivering the report."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mpisurv import progress
from mpisurv.cli.images import image_source, image_steps
from mpisurv.cli.options import table_options
from mpisurv.errors import InputError
from mpisurv.output import Output
from mpisurv.parallel import launch

if TYPE_CHECKING:
    from mpisurv.parallel.comm import Comm
    from mpisurv.report.report import Report

# What --force replaces in each kind of result folder. The first file marks the kind.
RESULT_FILES = {
    "fit": (
        "model.h5",
        "coefficients.csv",
        "coefficients.png",
        "weights.png",
        "kaplan_meier.png",
        "baseline_hazard.csv",
        "baseline_hazard.png",
        "precision.csv",
        "precision.png",
        "theta.csv",
        "theta.nii.gz",
        "cross_validation.csv",
        "cross_validation.png",
        "heat_map.png",
        "heat_map_overlay.png",
    ),
    "Kaplan-Meier estimate": ("kaplan_meier.csv", "kaplan_meier.png"),
    "scoring": ("scores.csv", "calibration.csv", "calibration.png"),
    "comparison": ("comparison.csv", "comparison.png", "calibration.csv", "calibration.png"),
    "study": ("table-*.csv", "figure-*.png"),
}


@dataclass(frozen=True)
class Job:
    comm: "Comm"
    monitor: progress.Monitor
    as_json: bool

    def reserve(self, output: Output, inputs: Sequence[Path]) -> Output:
        """Refuse an output that cannot be written, before the work starts."""
        if self.comm.is_root:
            output.check(inputs)
        return output

    def result_folder(self, kind: str, path: Path | None, force: bool, inputs: Sequence[Path]) -> Output | None:
        if path is None:
            return None
        for other, patterns in RESULT_FILES.items():
            if self.comm.is_root and other != kind and any(path.glob(patterns[0])):
                raise InputError(
                    f"{path} holds the results of a {other}, which this would spoil. Choose another output."
                )
        return self.reserve(Output(path, force, ("summary.json", *RESULT_FILES[kind])), inputs)

    def deliver(self, make_report: Callable[[], "Report"], folder: Output | None = None) -> None:
        """Rank 0 writes and prints, once every rank has come this far."""
        self.comm.any(False)
        if not self.comm.is_root:
            return
        seconds, report = self.monitor.seconds(), make_report()
        if folder:
            with folder.staged() as draft:
                report.write(draft, seconds)
        self.monitor.erase()
        if self.as_json or not sys.stdout.isatty():  # on a terminal, the summary has just shown them
            for warning in report.warnings:
                print(f"warning: {warning}", file=sys.stderr, flush=True)
        saved = f"\n\nResults are in {folder.path}" if folder else ""
        print(report.json(seconds) if self.as_json else report.text + saved, flush=True)


def _job_options(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")] = False,
    ranks: Annotated[int | None, typer.Option("--ranks", "-n", min=1, metavar="N", help="Run on N MPI ranks.")] = None,
) -> Job:
    if ranks and ranks > 1 and launch.launched_size() is None and launch.launched_rank() is None:
        launch.relaunch(ranks, context.obj)
    comm = launch.world()
    if ranks and ranks != comm.size:
        raise InputError(f"-n {ranks} was given, but a launcher has already started {comm.size}. Leave out -n.")
    return Job(comm, progress.Monitor(sys.stderr if comm.is_root else None, launch.on_terminal()), as_json)


GROUPS: dict[str, Callable[..., Any]] = {
    "job": _job_options,
    "table": table_options,
    "pictures": image_source,
    "steps": image_steps,
}


def command(body: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give a command, in place of its parameters named in GROUPS, the options that make them."""
    own = dict(inspect.signature(body).parameters)
    groups = {name: inspect.signature(GROUPS[name]).parameters for name in GROUPS if own.pop(name, None)}

    def run(**given: Any) -> int | None:
        made = {name: GROUPS[name](**{key: given.pop(key) for key in keys}) for name, keys in groups.items()}
        from mpisurv.parallel.threads import shared_cores

        with shared_cores(made["job"].comm), progress.watched(made["job"].monitor):
            return body(**made, **given)

    parameters = [*own.values(), *(parameter for group in groups.values() for parameter in group.values())]
    run.__name__, run.__doc__ = body.__name__, body.__doc__
    run.__dict__["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    return run
