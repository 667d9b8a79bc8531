"""Reading HDF5 files, and sharing them out to ranks."""

import h5py
import numpy as np
import pytest
from samples import ROOT, B, fit, numbers, read_table, simulated, write_hdf5, write_table

from mpisurv.data.partition import share_of
from mpisurv.design.options import TableOptions
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables.loading import open_data

X, TIME, EVENT = simulated(900, [1.0, 0.5, 0.0])


@pytest.mark.parametrize("sizes", [[7], [7, 8, 9], [100, 1, 0, 30], [1] * 9, [0, 0]])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7, 11])
def test_every_row_goes_to_one_rank_in_order(sizes, ranks):
    shares = [share_of(rank, ranks, sizes) for rank in range(ranks)]
    held = [(block, row) for share in shares for block, rows in share for row in rows]
    assert held == [(block, row) for block, size in enumerate(sizes) for row in range(size)]
    assert all(len(share) == 1 or all(len(rows) == sizes[block] for block, rows in share) for share in shares)


def held_and_opened(comm, paths):
    with open_data(paths, TableOptions(), comm) as blocks:
        opened = {h5py.File(each).filename for each in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)}
        return np.concatenate([x.copy() for _, x in blocks.tiles()]), opened


@pytest.fixture
def sites(tmp_path):
    cuts = [slice(0, 500), slice(500, 600), slice(600, 900)]
    return [write_hdf5(tmp_path / f"s{at}.h5", X[rows], TIME[rows], EVENT[rows]) for at, rows in enumerate(cuts)]


def test_a_rank_opens_only_its_own_site(on, sites):
    held, opened = zip(*on[3].run(held_and_opened, sites), strict=True)
    assert np.array_equal(np.concatenate(held), X)
    assert list(opened) == [{str(path)} for path in sites]


def test_sites_are_the_blocks_on_any_number_of_ranks(ranks, serial, sites):
    assert list(ranks.json("average", *sites)["coefficients"].values())[1:] == pytest.approx(
        fit(X, TIME, EVENT).model.slopes
    )
    options = ("--method", "os", "--censoring-curve", "block")
    found, expected = ranks.json("average", sites[0].parent, *options), serial.json("average", *sites, *options)
    assert (found["blocks"], found["coefficients"]) == (3, pytest.approx(expected["coefficients"]))
    assert "each file is one block" in ranks.refusal("average", *sites, "--blocks", 2)


def test_sites_that_disagree_or_are_damaged_are_named(ranks, sites):
    assert "given twice" in ranks.refusal("info", *sites, sites[0])
    write_hdf5(sites[2], X[:, :2], TIME, EVENT)
    assert f"{sites[2]} disagree: only one has 'x3'" in ranks.refusal("info", *sites)
    write_hdf5(sites[2], X, TIME, EVENT, entry=TIME / 2)
    assert "only one has entry times" in ranks.refusal("info", *sites)
    write_hdf5(sites[2], X, np.append(TIME[1:], -1), EVENT)
    assert f"row 900 ({sites[2]})" in ranks.refusal("info", *sites)
    sites[2].write_bytes(sites[2].read_bytes()[:9000])
    assert f"Cannot read {sites[2]} as HDF5" in ranks.refusal("info", *sites)
    sites[2].unlink()
    assert f"There is no file {sites[2]}" in ranks.refusal("info", *sites)


@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (700, 1), "compression": "gzip"}, {"dtype": ">f8"}, {"dtype": "f4"}]
)
def test_any_storage_reads_alike(one_or_three, tmp_path, storage):
    x, time, event = simulated(20_000, np.ones(60) / 8)  # several tiles
    x = x.astype(np.float32).astype(float)
    found = one_or_three.json(
        "average", write_hdf5(tmp_path / "d.h5", x, time, event, storage), "--covariates", "x9,x2"
    )
    assert list(found["coefficients"].values())[1:] == pytest.approx(
        fit(x[:, [8, 1]], time, event).model.slopes, rel=1e-9
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.pop("x"), "no matrix /x"),
        (lambda file: file.pop("event"), "no dataset /event"),
        (lambda file: file["x"].attrs.pop("columns"), "no attribute 'columns'"),
        (lambda file: file["x"].attrs.update(columns=list("abcdefgh")), "transposed"),
        (lambda file: file.update(entry=[0, 0]), "/entry has shape (2,)"),
        (lambda file: file.create_dataset("entry", (8,), "f8"), "never written"),
        (lambda file: file.create_dataset("entry", (8,), "f8", chunks=(4,)).__setitem__(0, 1), "never written"),
        (lambda file: file.attrs.update(conversion="[]"), "cannot be understood"),
        (lambda file: file.attrs.update(format_version=99), "format version 99"),
        (lambda file: file.attrs.update(schema="{"), "cannot be understood"),
        (lambda file: file.attrs.update(schema='{"terms": [{"name": "y"}]}'), "schema gives the columns 'y'"),
    ],
)
def test_a_malformed_file_is_explained(one_or_three, tmp_path, damage, message):
    with h5py.File(write_hdf5(tmp_path / "b.h5", **B), "r+") as file:
        damage(file)
    assert message in one_or_three.refusal("average", tmp_path / "b.h5")


@pytest.mark.parametrize("option", ["--where age>50", "--entry begun", "--categorical stage", "--event-value 1"])
def test_options_that_come_too_late_are_never_ignored(serial, pbc, option):
    assert f"{option.split()[0]} acts on tables" in serial.refusal("average", pbc, *option.split())


def test_the_options_of_the_conversion_may_be_repeated(serial, pbc):
    found = serial.json("info", pbc, "--time", "time", "--event", "status", "--event-value", 2, "--drop-missing")
    assert (found["rows"], found["events"], found["follow_up"]["longest"]) == (276, 111, 4556)


def test_files_of_format_1_still_open(serial, tmp_path):
    stored = ROOT / "tests/stored"
    serial.json("predict", stored / "model-1.h5", stored / "data-1.h5", "--at", 1000, "-o", tmp_path / "p.csv")
    found, expected = read_table(tmp_path / "p.csv"), read_table(stored / "predictions-1.csv")
    for name, cells in expected.items():
        assert numbers(found[name]) == pytest.approx(numbers(cells), rel=1e-12)
    info = serial.json("info", stored / "data-1.h5")
    assert (info["rows"], info["events"], info["levels"]) == (40, 27, {"sex": ["f", "m"]})


@pytest.mark.parametrize(("dtype", "user_block"), [("<f8", 0), ("<f8", 512), ("<f4", 1024), (">f8", 0), ("<i2", 0)])
def test_rows_read_alike_whether_or_not_they_can_be_mapped(tmp_path, monkeypatch, dtype, user_block):
    monkeypatch.setattr("mpisurv.data.hdf5.tile_rows", lambda _: 37)  # several windows, which straddle pages
    x = (100 * X).astype(dtype)
    with h5py.File(tmp_path / "d.h5", "w", userblock_size=user_block) as file:
        file.create_dataset("x", data=x).attrs["columns"] = ["a", "b", "c"]
        file.update(time=TIME, event=EVENT)
    with open_data([tmp_path / "d.h5"], TableOptions(), SERIAL, blocks=2) as blocks:
        assert np.array_equal(blocks.matrix(), x)


def test_min_time_keeps_a_files_strata_and_images(serial, tmp_path):
    table = write_table(tmp_path / "b.csv", **B, g=list("abbaabba"))
    serial.json("convert", table, tmp_path / "b.h5", "--strata", "g")
    assert serial.json("info", tmp_path / "b.h5", "--min-time", 3)["strata"] == ["a", "b"]
    path = write_hdf5(tmp_path / "d.h5", X, TIME, EVENT, image=np.ones((900, 2, 3)))
    assert serial.json("info", path, "--min-time", 1)["image_shape"] == [2, 3]
