"""A real MPI job that stays up between tests, since starting one takes far longer than a test does.

Each rank waits on its own socket, runs the function that it is sent, and answers with the result.
"""

import atexit
import contextlib
import gc
import io
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import warnings
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing.connection import Client, Listener, wait
from pathlib import Path

from mpisurv.cli.main import run
from mpisurv.errors import InputError
from mpisurv.job import checkpoint
from mpisurv.parallel import launch

MPIEXEC = launch.find_launcher()
MPISURV = Path(sysconfig.get_path("scripts"), "mpisurv")
HANG_SECONDS = 120
# Several jobs share the cores, so no rank may spin while it waits.
os.environ |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
# Nor while it probes for a gathered object, which the setting above does not reach.
os.environ |= {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "200"}


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Job:
    """Ranks under mpiexec, started when first asked."""

    def __init__(self, size):
        self.size, self._process, self._links = size, None, []

    def ask(self, size, *request):
        """The answers of the first `size` ranks. The others sleep."""
        if self._process is None:
            self._start()
        links, answered = self._links[:size], {}
        for link in links:
            link.send((size, *request))
        while waiting := [link for link in links if link not in answered]:
            ready = wait(waiting, HANG_SECONDS + 3 * size)
            answer = ready[0].recv() if ready else AssertionError("A rank hangs.")
            if isinstance(answer, AssertionError):
                self._process.terminate()
                self.close()
                raise answer
            answered[ready[0]] = answer
        return [answered[link] for link in links]

    def close(self):
        for link in self._links:
            link.close()
        if self._process:
            self._process.wait()
        self._process, self._links = None, []

    def _start(self):
        with Listener(backlog=self.size) as listener:
            self._process = subprocess.Popen(
                [MPIEXEC, "-n", str(self.size), sys.executable, __file__, listener.address],
                env=launch.launch_environment(),
                stdin=subprocess.DEVNULL,
            )
            listener._listener._socket.settimeout(HANG_SECONDS)  # in case the launcher fails
            links = [listener.accept() for _ in range(self.size)]
        self._links = sorted(links, key=lambda link: link.recv())


class Ranks:
    """One rank is this process, with no MPI. More are the first ranks of a job, and take themselves for all of it."""

    def __init__(self, size, job):
        self.size, self._job = size, job
        self.draws = True  # whether result folders get their figures

    def run(self, function, *arguments):
        """Each rank's function(comm, *arguments). The function must be importable."""
        if self.size == 1:
            with _drawing(self.draws):
                return [function(launch.world(), *arguments)]
        answers = self._job.ask(self.size, function, arguments, self.draws)
        if isinstance(answers[0], InputError):
            assert {str(answer) for answer in answers} == {str(answers[0])}
            raise answers[0]
        return answers

    def cli(self, *arguments):
        """Rank 0's run of a command, after checking that the others agree on the status and stay silent."""
        first, *others = self.run(run_command, arguments)
        assert others == [Run(first.status, "", "")] * len(others)
        return first

    def json(self, *arguments):
        result = self.cli(*arguments, "--json")
        assert result.status == 0, result.err
        return result.json

    def refusal(self, *arguments):
        """The one message with which a command refuses its input."""
        result = self.cli(*arguments)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result
        return result.err


def mpisurv(*arguments, ranks=None, environment=None):
    """A command in a process of its own, as a user runs it. What a launcher says of a failed job is left out."""
    with tempfile.NamedTemporaryFile("r") as errors:
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
        done = subprocess.run(
            [*launcher, "sh", "-c", 'exec "$@" 2>> "$0"', errors.name, MPISURV, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=HANG_SECONDS,
            env=launch.launch_environment() | (environment or {}),
        )
        return Run(done.returncode, done.stdout, _messages(errors.read()))


def settle_in():
    """For a process that will run thousands of commands."""
    from mpisurv.parallel import threads

    gc.set_threshold(200_000)  # these two as in the entry point
    atexit.register(gc.freeze)
    threads.ThreadpoolController = cache(threads.ThreadpoolController)  # it searches every loaded library for BLAS


@contextlib.contextmanager
def _drawing(draws):
    if draws:
        yield
        return
    from mpisurv.report.report import Report

    write = Report.write
    Report.write = lambda report, *given, **named: write(replace(report, figures={}), *given, **named)
    try:
        yield
    finally:
        Report.write = write


def run_command(comm, arguments):
    """One rank's part in a command, in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = run([str(argument) for argument in arguments])
    return Run(status, out.getvalue(), _messages(err.getvalue()))


def signalled_after_one_unit(comm, arguments):
    """`run_command`, with a signal to stop that comes during this rank's first new unit of work."""
    unit = checkpoint.Checkpoint.unit

    def unit_then_signal(kept, name, *given, **named):
        result = unit(kept, name, *given, **named)
        if not kept.has(name):
            checkpoint.request_stop()
        return result

    checkpoint.Checkpoint.unit = unit_then_signal
    try:
        return run_command(comm, arguments)
    finally:
        checkpoint.Checkpoint.unit = unit
        checkpoint.stop_requested.clear()


def kept_files(output):
    """The files in an output's checkpoint. One describes the run, and any others hold its finished work."""
    return set(Path(f"{output}.checkpoint").glob("*"))


def _messages(text):
    """Without progress bars and the MPI library's own log."""
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("["))


@contextlib.contextmanager
def _prepared_once(world):
    """The job shares out its cores and loads its kernels once. In a small command, that is many of the collectives."""
    from mpisurv.cli import job
    from mpisurv.parallel import threads

    job._load_kernels, share = cache(job._load_kernels), threads.shared_cores
    with share(world) as each:
        threads.shared_cores = lambda comm: contextlib.nullcontext(each) if comm is launch.world() else share(comm)
        yield


@cache
def _everyone():
    """All the job's ranks, from before `_world_of` hides any."""
    from mpi4py import MPI

    return MPI.COMM_WORLD


@cache
def _first_ranks(size):
    """Their communicator, as mpi4py's and as ours. Only they take part in making it."""
    from mpisurv.parallel.mpi import MpiComm

    everyone = _everyone()
    theirs = everyone.Create_group(everyone.group.Incl(range(size)))
    return theirs, MpiComm(theirs)


def _world_of(size):
    """From now on, the job seems to have only its first ranks."""
    from mpi4py import MPI

    theirs, comm = _first_ranks(size)
    MPI.COMM_WORLD, launch.world = MPI.Intracomm(theirs), lambda: comm
    return comm


def _serve(address):
    settle_in()
    warnings.simplefilter("error", RuntimeWarning)
    sys.path += [str(folder) for folder in Path(__file__).parent.iterdir() if folder.is_dir()]  # as pytest has it
    whole = launch.world()
    with Client(address) as link, _prepared_once(whole), contextlib.suppress(EOFError):
        link.send(whole.rank)
        while True:
            size, function, arguments, draws = link.recv()
            comm = _world_of(size)
            try:
                with comm.together(), _drawing(draws):
                    answer = function(comm, *arguments)
            except InputError as error:
                answer = error
            except Exception:
                answer = AssertionError(traceback.format_exc())
            link.send(answer)


if __name__ == "__main__":
    _serve(sys.argv[1])
