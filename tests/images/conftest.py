import h5py
import numpy as np
import pytest
from samples import write_table
from scans import IDS

from mpisurv.design.schema import Schema


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "t.csv", id=IDS, time=[1, 2, 3, 4], event=[1, 1, 0, 1])


@pytest.fixture
def converted(serial, table, tmp_path):
    """The stored images, in the table's order."""

    def run(*options, on=serial, table=table):
        on.json("convert", table, tmp_path / "out.h5", "--force", "--images", *options)
        with h5py.File(tmp_path / "out.h5") as file:
            return file["image"][()][np.argsort(file["row"][()])]

    return run


@pytest.fixture
def stored_layout(tmp_path):
    """Of the latest that was converted."""

    def read():
        with h5py.File(tmp_path / "out.h5") as file:
            return Schema.from_json(file.attrs["schema"]).image

    return read


@pytest.fixture
def refused(serial, table, tmp_path):
    return lambda *options, on=serial, table=table: on.refusal(
        "convert", table, tmp_path / "x.h5", "--images", *options
    )
