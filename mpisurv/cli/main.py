"""The entry point: the list of commands, and how a run ends."""

import atexit
import contextlib
import gc
import io
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from mpisurv import __version__
from mpisurv.cli import data, doctor, evaluation, models, scan, studies
from mpisurv.cli.job import command
from mpisurv.errors import Exit, Halt, InputError, Paused, Stranded, naming_shortages
from mpisurv.job.checkpoint import request_stop
from mpisurv.methods import BLOCKS, EXTREMES, FORMULAS, IMAGES, KM, METHODS, MISSING_CELLS, SCAN, STRATA
from mpisurv.parallel import launch

if TYPE_CHECKING:
    from mpisurv.parallel.comm import Comm

CLEANUP_SECONDS = 3
FORWARDING_SECONDS = 0.5  # an abort can overtake a message on its way through the launcher

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for body in (
    command(data.convert, takes=(FORMULAS, EXTREMES, STRATA, IMAGES, MISSING_CELLS)),
    command(data.info, takes=(MISSING_CELLS,)),
    command(data.km, KM),
    *(models.fitting(method) for method in METHODS if method not in (KM, SCAN)),
    command(scan.scan, SCAN),
    command(models.predict, takes=(IMAGES,)),
    command(evaluation.score, takes=(IMAGES,), draws=True),
    command(evaluation.compare, takes=(FORMULAS, EXTREMES, STRATA, BLOCKS, IMAGES), draws=True),
    command(studies.simulate),
    command(studies.reproduce, draws=True),
    command(doctor.doctor),
):
    app.command()(body)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Survival regression for censored data that is too big, or too scattered, for one process."""
    if version or context.invoked_subcommand is None:
        print(f"mpisurv {__version__}" if version else context.get_help(), flush=True)
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Run one command line on every rank of this job. All return the same status, and only rank 0 prints."""
    speaks = not launch.launched_rank()
    try:
        with naming_shortages(), contextlib.ExitStack() as stack:
            if launch.launched_rank() is not None:
                comm = _world()
                speaks = comm.is_root
                stack.enter_context(comm.together())
            if not speaks:
                stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            status = _parser().main(list(arguments), "mpisurv", standalone_mode=False, obj=arguments)
            if status == Exit.INTERRUPTED:
                raise KeyboardInterrupt
            return status or Exit.OK
    except Paused as pause:
        if speaks:
            _say(f"{pause}\n")
        return Exit.PAUSED
    except (Halt, typer.TyperException) as error:
        if speaks:
            message = str(error) if isinstance(error, Halt) else f"{error.format_message()} See --help."
            if not launch.on_terminal():
                message = re.sub(r"\n *", " ", message)  # one line of a log
            _say(f"error: {message}\n")
        return Exit.BAD_INPUT


@cache
def _parser() -> Any:
    return typer.main.get_command(app)


def _world() -> "Comm":
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Python's could not run while MPI waits for absent ranks
    try:
        return launch.world()
    except InputError:
        if launch.launched_rank():  # the launcher may end all processes when one exits, before the first has spoken
            time.sleep(CLEANUP_SECONDS)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def main() -> NoReturn:
    # The imports make objects by the hundred thousand. Sweeping them for garbage is a quarter of a short run,
    # so the first sweep waits for more than they make.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    signal.signal(signal.SIGUSR1, request_stop)
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        if launch.launched_rank():
            time.sleep(CLEANUP_SECONDS)  # an abort now would catch rank 0 removing its scratch files
        _abandon(Exit.INTERRUPTED, "" if launch.launched_rank() else "Interrupted.\n")
    except Stranded as shortage:
        _abandon(Exit.BAD_INPUT, f"error: {shortage}\n")
    except Exception:
        _abandon(
            Exit.BUG, f"{traceback.format_exc()}This is a bug in mpisurv. Please report it, with the lines above.\n"
        )
    _drop_unwritable_output()
    sys.exit(status)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # if the log's disk is full, the status must speak alone
        print(message, end="", file=sys.stderr, flush=True)


def _drop_unwritable_output() -> None:
    """Or Python would try again as it exits, complain, and change the status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _abandon(status: Exit, message: str) -> NoReturn:
    """The other ranks may be anywhere, so end them too."""
    _say(message)
    if message and launch.world().size > 1:
        time.sleep(FORWARDING_SECONDS)
    launch.world().abort(status)
