"""What the benchmarks share: running a command under a stopwatch, the floor, and tables that save themselves."""

import argparse
import compileall
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
CORES = sorted(os.sched_getaffinity(0))
MPISURV = (sys.executable, "-m", "mpisurv")
TILE_ROWS = 20_000
TOUCHED_BYTES = 2 << 30

# A child's peak memory starts from its parent's, so a process that holds nothing starts it.
STOPWATCH = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - began} {usage.ru_maxrss * 1024 / 1e6}")
sys.exit(status != 0)
"""


class Failed(Exception):
    """A command failed, or ran out of time."""


@dataclass(frozen=True)
class Run:
    summary: dict[str, Any]  # the JSON that the command printed
    whole: float  # seconds, start-up included
    peak: float  # megabytes, of its largest process

    @property
    def seconds(self) -> float:
        return self.summary["seconds"]["total"]


def run(command: Sequence[object], cores: Sequence[int] = CORES[-1:], limit: float | None = None) -> Run:
    """On these cores, with one thread for each process, and BLAS left to choose its own kernels."""
    # A virtual machine may hand idle memory back to its host, and then takes seconds to get a gigabyte again.
    np.ones(TOUCHED_BYTES, np.uint8)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    with subprocess.Popen(
        [*pinned, sys.executable, "-S", "-c", STOPWATCH, *map(str, command)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment | {"OMP_NUM_THREADS": "1"},
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            raise Failed(f"stopped after {limit:g} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGTERM)
    if process.returncode:
        failure = Failed(errors.strip().rpartition("\n")[2] or "it failed, with no message")
        failure.add_note(f"{' '.join(map(str, command))}\n{errors}")
        raise failure
    printed, _, measured = output.rstrip().rpartition("\n")
    return Run(json.loads(printed), *map(float, measured.split()))


def mpisurv(command: str, *arguments: object, ranks: int = 1, limit: float | None = None) -> Run:
    """A fit that does not converge is a failure."""
    return run([*MPISURV, *command.split(), *arguments, "-n", ranks, "--json"], CORES[-ranks:], limit)


def side_by_side(command: str, path: Path) -> Run:
    """The slower of two unconnected runs at once, each on its own core: what two cores of this machine can give."""
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda core: run([*MPISURV, *command.split(), path, "--json"], [core]), CORES[-2:])
        return max(runs, key=lambda each: each.seconds)


def best(runs: Sequence[Run]) -> Run:
    """The least times, and the greatest memory."""
    quickest = min(runs, key=lambda each: each.seconds)
    return Run(quickest.summary, min(each.whole for each in runs), max(each.peak for each in runs))


def repeated(measure: Callable[[], Run], seconds: float = 8, most: int = 3) -> Run:
    """The best of a few runs. No further one starts once they have taken this long."""
    runs = [measure()]
    while len(runs) < most and sum(each.whole for each in runs) < seconds:
        runs.append(measure())
    return best(runs)


def simulate(path: Path, rows: int, columns: int) -> Path:
    """Normal covariates and errors, and continuous times, 40% of them censored."""
    mpisurv(f"simulate distributed --rows {rows} --columns {columns} --force", path)
    return path


def floor(path: Path) -> float:
    """Seconds for one read of x, one X'X and one sort of the times, on the core that the fits get."""
    return run([sys.executable, __file__, path]).seconds


def warm_up() -> None:
    """Compile the modules, as installing does, and the kernels, so that no measurement pays for it."""
    from mpisurv.kernels.compile import load

    compileall.compile_dir(ROOT / "mpisurv", quiet=1)
    load()


def allowance(command: str, rows: float, row_bytes: int) -> float:
    """The megabytes that a rank with these rows may take. Cox may also hold one copy of them, as stored."""
    return 400 + rows * (64 + row_bytes * command.startswith("cox")) / 1e6


def whole_number(text: str) -> int:
    """Such as 1e6."""
    return int(float(text))


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "out/benchmarks", help="For the tables and figures.")
    parser.add_argument("--scratch", type=Path, help="For the data, which are deleted after. Default: TMPDIR.")
    return parser


@contextmanager
def scratch(parent: Path | None) -> Iterator[Path]:
    """A folder that is removed on an error, an interrupt, a hang-up or SIGTERM too."""
    before = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGTERM, signal.SIGHUP)}
    try:
        with tempfile.TemporaryDirectory(prefix="mpisurv-bench-", dir=parent) as folder:
            yield Path(folder)
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


class Results:
    """Markdown tables. Each line is printed, and saved in NAME.md and, unrounded, NAME.json, as it is added."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self._text = folder / f"{name}.md", ""
        self.tables: dict[str, list[dict[str, Any]]] = {}

    def table(self, title: str, columns: Mapping[str, str], caption: str = "") -> None:
        """Start one. `columns` gives each heading's number format, or nothing for text."""
        self._columns, self._rows = columns, self.tables.setdefault(title, [])
        rule = "|".join("--:" if style else "---" for style in columns.values())
        self.say("\n\n".join(filter(None, [f"\n## {title}", caption, f"| {' | '.join(columns)} |\n|{rule}|"])))

    def add(self, *cells: object, **raw: object) -> None:
        """None is an empty cell. `raw` goes only to the JSON."""
        self._rows.append(dict(zip(self._columns, cells, strict=True)) | raw)
        shown = (
            "" if cell is None else cell.replace("|", r"\|") if isinstance(cell, str) else format(cell, style)
            for cell, style in zip(cells, self._columns.values(), strict=True)
        )
        self.say(f"| {' | '.join(shown)} |")

    def say(self, text: str) -> None:
        print(text, flush=True)
        self._text += f"{text}\n"
        self.path.write_text(self._text.lstrip())
        self.path.with_suffix(".json").write_text(json.dumps(self.tables, indent=1))


def _floor(path: str) -> dict[str, float]:
    read = product = 0.0
    with h5py.File(path) as file:
        x, times = file["x"], file["time"][()]
        buffer = np.ones((min(TILE_ROWS, len(x)), x.shape[1]))
        for start in range(0, len(x), TILE_ROWS):
            tile, began = buffer[: len(x) - start], time.perf_counter()
            x.read_direct(tile, np.s_[start : start + len(tile)])
            between = time.perf_counter()
            tile.T @ tile
            read, product = read + between - began, product + time.perf_counter() - between
    began = time.perf_counter()
    np.argsort(times)
    sort = time.perf_counter() - began
    return {"read": read, "product": product, "sort": sort, "total": read + product + sort}


if __name__ == "__main__":
    print(json.dumps({"seconds": _floor(sys.argv[1])}))
