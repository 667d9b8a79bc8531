"""What every command does around its own work: ranks, threads, progress, checkpoints, and delivering the report."""

import inspect
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from mpisurv import __version__
from mpisurv.cli.images import image_source, image_steps
from mpisurv.cli.options import flags, table_options
from mpisurv.design.options import TableOptions
from mpisurv.errors import Exit, Halt, InputError, require_among, writing
from mpisurv.job import progress, provenance
from mpisurv.job.checkpoint import NO_CHECKPOINT, Checkpoint, open_checkpoint, stopping_on_sigterm
from mpisurv.job.output import FIGURE_FORMATS, Output, refuse_other_results
from mpisurv.methods import BLOCKS, EXTREMES, FORMULAS, IMAGES, MISSING_CELLS, RESIDUALS, STRATA, Capability, Method
from mpisurv.parallel import launch

if TYPE_CHECKING:
    from mpisurv.parallel.comm import Comm
    from mpisurv.report.report import Report

INPUTS = ("model", "data", "tables")  # the commands' names for them


@dataclass
class Job:
    comm: "Comm"
    monitor: progress.Monitor
    as_json: bool
    arguments: Sequence[str]
    figure_format: str | None = None  # if one was asked for
    held: ExitStack = field(default_factory=ExitStack)  # until the command ends
    spent: Checkpoint = NO_CHECKPOINT  # to discard once the results are safe

    def reserve(self, output: Output, inputs: Sequence[Path]) -> Output:
        """Refuse an output that cannot be written, before the work starts, and keep other jobs off it."""
        if self.comm.is_root:
            output.check(inputs)
            self.held.enter_context(output.locked())
        return output

    def result_folder(
        self, kind: str, path: Path | None, force: bool, inputs: Sequence[Path], shared: bool = False
    ) -> Output | None:
        """A `shared` folder is only checked, for the job that will write it later."""
        if path is None:
            if self.figure_format:
                raise InputError(f"--figures {self.figure_format} needs -o DIR, the folder to write the figures to.")
            return None
        if self.comm.is_root:
            refuse_other_results(kind, path)
        output = Output.results(kind, path, force, self.figure_format or "png")
        if not shared:
            return self.reserve(output, inputs)
        if self.comm.is_root:
            output.check(inputs)
        return None

    @contextmanager
    def resumable(
        self, output: Path | None, identity: Callable[[], Mapping[str, Any]], shared: bool = False
    ) -> Iterator[Checkpoint]:
        """With an output, finished units are kept beside it. `identity` gives all that they depend on. Collective.

        The tasks of a job array have one `shared` checkpoint.
        """
        if output is None:
            yield NO_CHECKPOINT
            return
        beside = output.absolute().parent / f"{output.name}.checkpoint"
        folder = output / ".checkpoint" if output.is_dir() and not beside.exists() else beside
        described = {"version": __version__, **identity()}
        checkpoint = self.comm.broadcast(open_checkpoint(folder, described) if self.comm.is_root else NO_CHECKPOINT)
        if checkpoint.done and self.comm.is_root:
            print(f"[resuming] {len(checkpoint.done):,} finished units are in {checkpoint.folder}", file=sys.stderr)
        try:
            with stopping_on_sigterm():
                yield checkpoint
        except Halt:
            if self.comm.is_root and not shared and not any(folder.glob("*.unit")):
                checkpoint.discard()
            raise
        self.spent = checkpoint

    def deliver(self, make_report: Callable[[], "Report"], folder: Output | None = None) -> Exit:
        """Rank 0 writes and prints, once every rank has come this far. All get the exit status. Collective."""
        report = make_report() if self.comm.is_root else None
        has_failed = self.comm.any(report is not None and not report.converged)
        status = Exit.NOT_CONVERGED if has_failed else Exit.OK
        if report is None:
            return status
        seconds = self.monitor.seconds()
        if folder:
            with folder.staged() as draft:
                report = report.write(draft, seconds, folder.figure_format)
            self.spent.discard()
        self.monitor.erase()
        if self.as_json or not sys.stdout.isatty():  # on a terminal, the summary has just shown them
            for warning in report.warnings:
                print(f"warning: {warning}\n", end="", file=sys.stderr, flush=True)  # a launcher may part two writes
        saved = f"\n\nResults are in {folder.path}" if folder else ""
        _print(report.json(seconds) if self.as_json else report.text + saved)
        return status


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # A reader that has seen enough, as `head` has, is no failure.
    with writing("the standard output"), suppress(BrokenPipeError):
        print(text, flush=True)


def _job_options(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")] = False,
    ranks: Annotated[int | None, typer.Option("--ranks", "-n", min=1, metavar="N", help="Run on N MPI ranks.")] = None,
    figures: Annotated[
        str | None,
        typer.Option(metavar="|".join(FIGURE_FORMATS), help="The format of the figures in DIR. Default: png."),
    ] = None,
) -> Job:
    if figures is not None:
        require_among("--figures", figures, FIGURE_FORMATS)
    if ranks and ranks > 1 and launch.launcher_name() is None:
        launch.relaunch(ranks, context.obj)
    comm = launch.world()
    if ranks and ranks != comm.size:
        raise InputError(f"-n {ranks} was given, but a launcher has already started {comm.size}. Leave out -n.")
    monitor = progress.Monitor(sys.stderr if comm.is_root else None, launch.on_terminal())
    return Job(comm, monitor, as_json, context.obj, figures)


# The parameters that a command offers only if it takes the capability.
OPTIONAL = {
    "strata": STRATA,
    "blocks": BLOCKS,
    "pictures": IMAGES,
    "steps": IMAGES,
    "keep_missing": MISSING_CELLS,
    "formula": FORMULAS,
    "keep_extremes": EXTREMES,
    "residuals": RESIDUALS,
}


# These need the kernels that are slow to compile, as does any command with --penalty.
HEAVY_COMMANDS = ("sequential", "trace", "scan", "reproduce")


class OptionGroup(NamedTuple):
    """Options that reach a command as one value."""

    make: Callable[..., Any]  # that value, from the options by name
    options: list[inspect.Parameter]


def command(
    body: Callable[..., int | None], method: Method | None = None, takes: Sequence[Capability] = (), draws: bool = False
) -> Callable[..., int | None]:
    """Give a command, in place of each parameter that is named for a group of options, those options.

    That of a `method` has its name, its settings and its capabilities, and draws figures.
    Any other says which capabilities it `takes`, and whether it `draws`.
    """
    name = method.name if method else body.__name__
    takes = method.supports if method else takes
    withheld = {option for option, capability in OPTIONAL.items() if capability not in takes}
    if not (method or draws):
        withheld.add("figures")

    def offered(parameters: Iterable[inspect.Parameter]) -> list[inspect.Parameter]:
        return [each for each in parameters if each.name not in withheld]

    every_group = {
        "settings": OptionGroup(dict, offered(flags(method.settings) if method else ())),
        "job": OptionGroup(_job_options, offered(_parameters(_job_options))),
        "table": OptionGroup(table_options, offered(flags(TableOptions))),
        "pictures": OptionGroup(image_source, offered(_parameters(image_source))),
        "steps": OptionGroup(image_steps, offered(_parameters(image_steps))),
    }
    declared = {each.name: each for each in offered(_parameters(body))}
    groups = {key: group for key, group in every_group.items() if key in declared}
    own = [each for key, each in declared.items() if key not in groups]

    def run(**given: Any) -> int | None:
        def values(options: Iterable[inspect.Parameter]) -> dict[str, Any]:
            return {each.name: given[each.name] for each in options}

        made = {key: group.make(**values(group.options)) for key, group in groups.items()}
        with _begun(made["job"], given, is_heavy=name in HEAVY_COMMANDS or bool(given.get("penalty"))):
            return body(**made, **values(own))

    # Typer reads the command's name, help and options from these.
    parameters = [*own, *(option for group in groups.values() for option in group.options)]
    run.__name__ = name
    run.__doc__ = method.summary if method else body.__doc__
    run.__dict__["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    return run


@contextmanager
def _begun(job: Job, given: Mapping[str, Any], is_heavy: bool) -> Iterator[None]:
    """Record where the results come from, load the kernels, share out the cores, and show progress."""
    from mpisurv.parallel.threads import shared_cores

    named = [given[name] for name in INPUTS if given.get(name)]
    inputs = [path for each in named for path in (each if isinstance(each, list) else [each])]
    if job.comm.is_root:
        provenance.begin(job.arguments, inputs, job.comm.size, given.get("seed", given.get("shuffle")))
    _load_kernels(job.comm, slow_too=is_heavy)
    with shared_cores(job.comm), progress.watched(job.monitor), job.held:
        yield


def _parameters(function: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    return inspect.signature(function).parameters.values()


def _load_kernels(comm: "Comm", slow_too: bool) -> None:
    """On a cold cache, one rank of each host compiles while the others wait, and they then load its work."""
    from mpisurv.kernels import compile

    with comm.node() as node:
        if node.is_root and node.size > 1 and compile.cache_folder():
            compile.load(slow_too)
