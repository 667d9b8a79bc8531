"""Machines that lack something: memory, disk, open files, memory maps, or prompt deletion."""

import errno
import importlib.util
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from ranks import MPISURV, run_command
from samples import PBC, PBC_OUTCOME, SIX, simulated, write_hdf5

from mpisurv.errors import InputError, writing
from mpisurv.kernels import compile

on_linux = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc and /dev/full")


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def short_of_memory(comm, function, arguments):
    with pytest.MonkeyPatch.context() as patch:
        if comm.rank == comm.size - 1:
            patch.setattr(f"mpisurv.{function}", lambda *_: np.empty(2**60, np.uint8))
        return run_command(comm, arguments)


@pytest.mark.parametrize("function", ["data.hdf5.StoredRows.tiles", "tables.sources.lines.TextFile.runs"])
def test_one_rank_out_of_memory(one_or_three, tmp_path, function):
    arguments = ("cox", PBC, *PBC_OUTCOME, *SIX, "--drop-missing", "-o", tmp_path / "out")
    first, *others = one_or_three.run(short_of_memory, function, arguments)
    assert (first.status, first.err.count("\n"), first.err.startswith("error: Out of memory.")) == (2, 1, True)
    assert [(run.status, run.err) for run in others] == [(2, "")] * len(others)
    assert not any(tmp_path.iterdir())


def test_arrow_out_of_memory_is_no_fault_in_the_file(serial, tmp_path, monkeypatch):
    (tmp_path / "t.parquet").touch()
    monkeypatch.setattr(pa, "OSFile", lambda _: pa.allocate_buffer(2**60))
    assert "Out of memory" in serial.refusal("info", tmp_path / "t.parquet")


@on_linux
def test_a_full_standard_output(pbc):
    with Path("/dev/full").open("w") as full:
        summary = subprocess.run([MPISURV, "info", pbc], stdout=full, stderr=subprocess.PIPE, text=True)
        with_full_log = subprocess.run([MPISURV, "--version"], stdout=full, stderr=full)
    assert summary.stderr == "error: Cannot write the standard output: No space left on device.\n"
    assert (summary.returncode, with_full_log.returncode) == (2, 2)


def full_on_closing(comm):
    with writing("a spool"), Path("/dev/full").open("wb") as spool:
        spool.write(b"waits in a buffer")
        if comm.is_root:
            raise InputError("Rank 0 stops first.")
        comm.any(False)


@on_linux
def test_a_disk_found_full_on_the_way_out_leaves_no_rank_waiting(on):
    with pytest.raises(InputError, match="No space left"):
        on[3].run(full_on_closing)


def test_a_file_system_that_refuses_maps(serial, pbc, monkeypatch):
    expected = serial.json("cox", pbc, *SIX)["coefficients"]
    monkeypatch.setattr("mmap.mmap", failing(errno.ENODEV))
    assert serial.json("cox", pbc, *SIX)["coefficients"] == pytest.approx(expected)


def test_more_sites_than_open_files(serial, tmp_path):
    columns = simulated(1000, [0.5])
    (tmp_path / "sites").mkdir()
    for site in range(100):
        write_hdf5(tmp_path / f"sites/{site}.h5", *(column[site::100] for column in columns))
    expected = serial.json("cox", write_hdf5(tmp_path / "whole.h5", *columns))["coefficients"]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (96, limits[1]))
    try:
        assert serial.json("cox", tmp_path / "sites")["coefficients"] == pytest.approx(expected)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@on_linux
def test_no_folder_is_removed_while_a_file_in_it_is_open(serial, tmp_path, monkeypatch):
    """NFS keeps a deleted file in its folder until it is closed."""
    rmdir, removed = os.rmdir, []

    def as_on_nfs(folder, *, dir_fd=None):
        whole = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "", folder).resolve()
        if any(whole in link.resolve().parents for link in Path("/proc/self/fd").iterdir()):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        removed.append(whole)
        rmdir(folder, dir_fd=dir_fd)

    monkeypatch.setattr(os, "rmdir", as_on_nfs)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    options = (*PBC_OUTCOME, *SIX, "--drop-missing", "--where", "age > 30")
    serial.json("cox", PBC, *options, "-o", tmp_path / "fit")
    serial.json("convert", PBC, tmp_path / "d.h5", *options, "--shuffle", 1)
    assert "no column" in serial.refusal("convert", PBC, tmp_path / "e.h5", "--time", "absent").lower()
    assert removed
    assert {path.name for path in tmp_path.iterdir()} == {"fit", "d.h5"}


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Compiles a new kernel, with a cache of its own."""
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr(compile, "cache_folder", lambda: str(tmp_path / "__pycache__"))
    return lambda x: compile.kernel(compile.FLOAT)(module.double)(x)


def test_kernels_run_when_their_cache_is_full(double, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(errno.EDQUOT))
    monkeypatch.setattr(os, "fsync", failing(errno.EDQUOT))
    assert double(2.0) == 4.0
    assert not compile.cache_has_room()


def test_kernels_run_when_their_cache_is_damaged(double, tmp_path):
    double(2.0)
    [index] = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(b"")
    assert double(2.0) == 4.0
    assert not index.exists()
