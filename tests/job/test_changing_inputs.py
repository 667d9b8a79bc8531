"""An input that changes while it is read ends the job with status 2, and nothing is written."""

import os
import pkgutil
import shutil
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import numpy as np
import pandas as pd
import pytest
from ranks import run_command
from samples import simulated, write_hdf5

import mpisurv
from mpisurv.data.mapping import mapped
from mpisurv.errors import InputError

X, TIME, EVENT = simulated(3000, [0.5, -0.5])


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def replace(path):
    """By a file of the same size and date, as a careful copy leaves it."""
    shutil.copy2(path, path.with_name("new")).replace(path)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"1")


@contextmanager
def changed_before(moment, change, path):
    """Within this, the file changes just before the first call of the function `moment`."""
    function = pkgutil.resolve_name(moment)
    pending = [change]

    def after_changing(*given, **named):
        while pending:
            pending.pop()(path)
        return function(*given, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moment, after_changing)
        yield


def changing(comm, moment, change, path, arguments):
    """The command, in which the last rank changes the file."""
    is_last = comm.rank == comm.size - 1
    with pytest.MonkeyPatch.context() as patch, changed_before(moment, change, path) if is_last else nullcontext():
        patch.setattr("mpisurv.metrics.comparison.KEPT_BYTES", 0)  # as for large data, which every pass reads
        return run_command(comm, arguments)


@pytest.fixture
def refused(one_or_three, tmp_path):
    def check(moment, change, path, *arguments):
        before = set(tmp_path.rglob("*"))
        runs = one_or_three.run(changing, f"mpisurv.{moment}", change, path, arguments)
        assert [(run.status, run.out) for run in runs] == [(2, "")] * len(runs), runs[0].err
        assert runs[0].err.startswith(f"error: {path} was changed, replaced or removed")
        assert set(tmp_path.rglob("*")) <= before

    return check


def table(path):
    frame = pd.DataFrame({"time": TIME, "event": EVENT.astype(int), "x1": X[:, 0], "x2": X[:, 1]})
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, row_group_size=500)
    return path


@pytest.mark.parametrize("change", [cut, replace, overwrite, os.remove])
@pytest.mark.parametrize("storage", [{}, {"chunks": (100, 2)}], ids=["mapped", "chunked"])
def test_hdf5_between_passes(refused, tmp_path, change, storage):
    path = write_hdf5(tmp_path / "d.h5", X, TIME, EVENT, storage)
    refused("data.hdf5.StoredRows.tiles", change, path, "cox", path, "-o", tmp_path / "out")


@pytest.mark.parametrize("sites", [1, 2])
def test_hdf5_replaced_before_the_last_rank_opens_it(refused, tmp_path, sites):
    paths = [write_hdf5(tmp_path / f"{site}.h5", X, TIME, EVENT) for site in range(sites)]
    refused("data.loading.DataFiles.load", replace, paths[-1], "cox", *paths, "-o", tmp_path / "out")


def test_compare_does_not_blame_a_method(refused, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", X, TIME, EVENT)
    refused("job.checkpoint.Checkpoint.unit", replace, path, "compare", path, "-o", tmp_path / "out")


@pytest.mark.parametrize("change", [cut, replace])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_table_once_its_header_is_read(refused, tmp_path, name, change):
    path = table(tmp_path / name)
    refused("tables.sources.files.TableFiles.batches", change, path, "convert", path, tmp_path / "out.h5")


def test_text_cut_as_the_ranks_divide_it(refused, tmp_path):
    path = table(tmp_path / "t.csv")
    refused("tables.sources.lines.TextFile.runs", cut, path, "km", path, "-o", tmp_path / "out")


@pytest.mark.parametrize("change", [replace, os.remove])
def test_a_part_of_a_folder(refused, tmp_path, change):
    parts = [table(tmp_path / f"part-{at}.csv") for at in range(3)]
    refused("tables.sources.files.TableFiles.batches", change, parts[-1], "cox", tmp_path, "-o", tmp_path / "out")


@pytest.mark.undrawn
def test_data_as_predictions_are_written(refused, serial, tmp_path):
    path = write_hdf5(tmp_path / "d.h5", X, TIME, EVENT)
    serial.json("cox", path, "-o", tmp_path / "fit")
    refused("data.hdf5.StoredRows.tiles", cut, path, "predict", tmp_path / "fit", path, "-o", tmp_path / "out.csv")


@pytest.mark.parametrize("change", [cut, replace])
@pytest.mark.undrawn
def test_a_model_once_it_is_open(serial, tmp_path, change):
    data = write_hdf5(tmp_path / "d.h5", X, TIME, EVENT)
    model = tmp_path / "fit/model.h5"
    serial.json("cox", data, "-o", model.parent)
    content = model.read_bytes()
    with changed_before("h5py.Dataset.__getitem__", change, model):
        assert "was changed" in serial.refusal("score", model, data)
    model.write_bytes(content)
    with changed_before("h5py.Dataset.__getitem__", change, model), pytest.raises(InputError, match="was changed"):
        mpisurv.load(model)


def test_a_cut_waits_until_a_map_has_been_read(tmp_path):
    path = tmp_path / "bytes"
    path.write_bytes(b"\1" * 100_000)
    cutting = f"import os; os.open({str(path)!r}, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)"
    with path.open("rb") as file:
        with mapped(file.fileno(), 5000, 90_000) as window:
            if window is None:
                pytest.skip("this file system has no leases, so nothing is mapped")
            assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", cutting], capture_output=True).stderr
            assert np.frombuffer(window, np.uint8).sum() == 90_000
        subprocess.run([sys.executable, "-c", cutting], check=True)
        with mapped(file.fileno(), 5000, 90_000) as window:
            assert window is None
