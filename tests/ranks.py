"""Real MPI jobs that stay up between tests, since starting one takes far longer than a test does.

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
from mpisurv.parallel import launch

MPIEXEC = launch.find_launcher()
MPISURV = Path(sysconfig.get_path("scripts"), "mpisurv")
HANG_SECONDS = 120
# Several jobs share the cores, so no rank may spin while it waits.
os.environ |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Ranks:
    """One rank is this process, with no MPI. More are a job under mpiexec."""

    def __init__(self, size):
        self.size, self._job, self._links = size, None, []
        self.draws = True  # whether result folders get their figures

    def run(self, function, *arguments):
        """Each rank's function(comm, *arguments). The function must be importable."""
        if self.size == 1:
            with _drawing(self.draws):
                return [function(launch.world(), *arguments)]
        if self._job is None:
            self._start()
        for link in self._links:
            link.send((function, arguments, self.draws))
        answered = {}
        while waiting := [link for link in self._links if link not in answered]:
            ready = wait(waiting, HANG_SECONDS + 3 * self.size)
            answer = ready[0].recv() if ready else AssertionError("A rank hangs.")
            if isinstance(answer, AssertionError):
                self._job.terminate()
                self.close()
                raise answer
            answered[ready[0]] = answer
        answers = [answered[link] for link in self._links]
        if isinstance(answers[0], InputError):
            assert {str(answer) for answer in answers} == {str(answers[0])}
            raise answers[0]
        return answers

    def cli(self, *arguments):
        """Rank 0's run of a command, after checking that the others agree on the status and stay silent."""
        first, *others = self.run(_command, [str(argument) for argument in arguments])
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

    def close(self):
        for link in self._links:
            link.close()
        if self._job:
            self._job.wait()
        self._job, self._links = None, []

    def _start(self):
        with Listener(backlog=self.size) as listener:
            self._job = subprocess.Popen(
                [MPIEXEC, "-n", str(self.size), sys.executable, __file__, listener.address],
                env=launch.launch_environment(),
                stdin=subprocess.DEVNULL,
            )
            listener._listener._socket.settimeout(HANG_SECONDS)  # in case the launcher fails
            links = [listener.accept() for _ in range(self.size)]
        self._links = sorted(links, key=lambda link: link.recv())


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


def _command(comm, arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = run(arguments)
    return Run(status, out.getvalue(), _messages(err.getvalue()))


def _messages(text):
    """Without progress bars and the MPI library's own log."""
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("["))


def _serve(address):
    settle_in()
    from mpisurv.parallel.threads import shared_cores

    warnings.simplefilter("error", RuntimeWarning)
    sys.path += [str(folder) for folder in Path(__file__).parent.iterdir() if folder.is_dir()]  # as pytest has it
    comm = launch.world()
    with Client(address) as link, shared_cores(comm), contextlib.suppress(EOFError):
        link.send(comm.rank)
        while True:
            function, arguments, draws = link.recv()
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
