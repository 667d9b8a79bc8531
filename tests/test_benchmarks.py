"""The benchmarks' own machinery: what they count, what they compare, and what they leave behind."""

import importlib
import json
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from samples import ROOT

from mpisurv import CoxRegression
from mpisurv.numerics.keyed import Groups


@pytest.fixture
def script(monkeypatch):
    """script("peers") is benchmarks/peers.py."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_threads_give_each_collective_its_answer_and_count_its_bytes(script):
    def work(comm):
        with comm.team(comm.rank % 2) as team:
            return (
                comm.sum(np.full(5, comm.rank))[0],
                float(comm.before(comm.rank + 2, "product")),
                float(comm.after(comm.rank + 1, "sum")),
                comm.concatenate(np.ones(comm.rank)).size,
                comm.exchange(np.arange(6.0) + 10 * comm.rank, np.array([1, 2, 3]))[0].tolist(),
                team.collect(comm.rank),
            )

    found, ledgers = script("counting").on_threads(3, work)
    assert found == [
        (3, 1, 5, 3, [0, 10, 20], [0, 2]),
        (3, 2, 3, 3, [1, 2, 11, 12, 21, 22], [1]),
        (3, 6, 0, 3, [3, 4, 5, 13, 14, 15, 23, 24, 25], [0, 2]),
    ]
    moved = {call: (count.sent, count.received) for (call, _), count in ledgers[2].items()}
    assert moved["Allgather"] == (8 + 16, 16 + 8)  # the counts, and then the values
    assert moved["Alltoall"] == (16 + 24, 16 + 48)  # what a rank keeps does not count


def test_an_error_on_one_thread_ends_them_all(script):
    with pytest.raises(ZeroDivisionError):
        script("counting").on_threads(3, lambda comm: comm.sum(1 / (comm.rank - 1)))


def test_counted_commands_equal_serial_ones_and_name_their_call_sites(script, tmp_path, monkeypatch):
    traffic = script("traffic")
    work = traffic.Work("cox DATA", traffic.SURVEY)
    line = traffic.command_line(work, tmp_path, 3, 1500, 2)
    assert any(site.startswith("tables.loading:") for _, site in traffic.by_site(traffic.count(work, line, 3)))
    monkeypatch.setattr(traffic, "UNCOMPARED", ("seconds",))
    with pytest.raises(SystemExit, match=r"differs from one process in summary\.ranks"):
        traffic.count(work, line, 3)


def test_no_rank_gets_all_the_rows_of_a_large_group(script):
    def work(comm):
        groups = Groups(np.arange(3000) % 2, comm)
        values = np.where(groups.keys == 0, 7, comm.rank)
        return groups.at_rows(groups.totals(values))[:2].tolist(), groups.agree(values)[:2].tolist()

    found, ledgers = script("counting").on_threads(3, work)
    assert found == [([7 * 4500, 3 * 1500], [True, False])] * 3
    assert script("traffic").totals(ledgers).received < 3000


def test_convert_on_several_hosts_gives_the_file_of_one_process(script, tmp_path):
    traffic = script("traffic")
    work = traffic.Work("convert TABLE OUT --covariates x1,arm --cluster family")
    ledgers = traffic.count(work, traffic.command_line(work, tmp_path, 4, 4000, 2), 4)
    total = traffic.totals(ledgers)
    assert total.largest < total.received / 2  # the other hosts take turns


def test_a_gather_of_all_rows_shows_as_growing_with_both_ranks_and_rows(script):
    traffic = script("traffic")

    def sites(ranks, rows):
        work = lambda comm: (comm.sum(np.ones(9)), comm.concatenate(np.ones(rows)))  # noqa: E731
        return traffic.by_site(script("counting").on_threads(ranks, work)[1])

    for laws in traffic.exponents(sites(8, 50), sites(16, 50), 2), traffic.exponents(sites(8, 50), sites(8, 150), 3):
        assert (laws["Allgather", ""], laws["Allreduce", ""]) == (pytest.approx(1, abs=0.11), 0)


def test_plain_sequential_estimation_stops_where_ours_does(script, serial, tmp_path):
    serial.json("simulate", "sequential", path := tmp_path / "data.h5", "--rows", 400)
    ours = serial.json("sequential", path, "--precision", 0.6)
    plain = script("plain_fits").main("sequential", path, {"precision": 0.6})
    assert (plain["rows"], plain["estimate"]) == (ours["rows"], pytest.approx(list(ours["coefficients"].values())))


def test_peers_that_are_absent_are_listed_and_those_that_disagree_fail_the_run(script, serial, tmp_path, monkeypatch):
    peers, harness = script("peers"), script("harness")
    serial.json("simulate", "distributed", path := tmp_path / "data.h5", "--rows", 300, "--columns", 2)
    fit = serial.json("cox", path)
    slopes, errors = (list(fit[key].values()) for key in ("coefficients", "standard_errors"))
    answers = {
        "coxdev": (slopes, None),
        "rust-cox": (slopes, [2 * error for error in errors]),
        "coxstream": ([1.01 * slope for slope in slopes], errors),
    }

    def peer(command, limit):
        _, name, folder = command
        if name not in answers:
            raise harness.Failed("R is not installed")
        with h5py.File(path) as file:
            assert np.array_equal(np.fromfile(folder / "x").reshape(300, 2), file["x"])
        return harness.Run({"seconds": {"total": 1}, "slopes": answers[name][0], "errors": answers[name][1]}, 9, 1)

    stand_ins = {"run": peer, "launcher": lambda *_: [""], "simulate": lambda *_: path, "floor": lambda _: 1}
    for name, value in (stand_ins | {"mpisurv": lambda *_: harness.Run(fit, 9, 1)}).items():
        monkeypatch.setattr(peers, name, value)
    with pytest.raises(SystemExit, match=r"of survival \(Rust\) coxph_fit_raw on simulated; coxstream on simulated\.$"):
        peers.main(["--data", "simulated", "--peers", "coxph", *answers, "--out", str(tmp_path)])
    [rows] = json.loads((tmp_path / "peers-simulated.json").read_text()).values()
    assert [row["Difference"] for row in rows] == [None, 0, pytest.approx(1), pytest.approx(0.01), None]
    assert "Not run: R is not installed |" in (tmp_path / "peers-simulated.md").read_text()
    assert (tmp_path / "peers-simulated.png").exists()


def test_a_command_is_measured_apart_from_its_parent_and_ended_at_its_limit(script, monkeypatch):
    harness, python = script("harness"), [sys.executable, "-S", "-c"]
    monkeypatch.setattr(harness, "TOUCHED_BYTES", 100_000_000)  # still more than the child may seem to hold
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    report = "json.dumps([len(os.sched_getaffinity(0)), os.getenv('OPENBLAS_CORETYPE')])"
    found = harness.run([*python, f"import json, os; held = b'x' * 30_000_000; print({report})"])
    assert (found.summary, 30 < found.peak < 60) == ([1, None], True)
    with pytest.raises(harness.Failed, match=r"^no good"):
        harness.run([*python, "raise SystemExit('no good')"])
    with pytest.raises(harness.Failed, match="stopped after"):
        harness.run([*python, "import signal; signal.pause()"], limit=0.2)


def test_the_large_run_checks_the_disk_and_deletes_its_file(script, tmp_path, monkeypatch):
    large, folders = script("large"), ["--out", str(tmp_path), "--scratch", str(tmp_path)]
    with pytest.raises(SystemExit, match="GB are free"):
        large.main([*folders, "--rows", "1e15"])

    def interrupted(command, parts, data, **_):
        assert (command, [part.name for part in parts.iterdir()]) == ("convert", ["part-0.parquet"])
        data.touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(large, "mpisurv", interrupted)
    with pytest.raises(KeyboardInterrupt):
        large.main([*folders, "--rows", "100"])
    assert not any(tmp_path.iterdir())


def test_held_out_scores_are_the_estimators_and_repeats_add_no_precision(script):
    cohorts, prediction = script("cohorts"), script("prediction")
    pbc = cohorts.pbc()
    once, twice = (replace(pbc, folds=pbc.folds[repeats]) for repeats in ([0], [0, 0]))
    single, double = (prediction.score(each, prediction.held_out(each, CoxRegression), 3) for each in (once, twice))
    own = [CoxRegression().fit(pbc.x[~held], pbc.y[~held]).score(pbc.x[held], pbc.y[held]) for _, held in once.splits()]
    assert single.scores["Concordance"].value == pytest.approx(np.mean(own))
    for name in prediction.SCORES:
        assert double.scores[name].influence == pytest.approx(single.scores[name].influence)


def test_bytes_a_row_are_a_ranks_slope_without_coxs_own_rows(script, serial, tmp_path, monkeypatch):
    memory, harness = script("memory"), script("harness")

    def simulate(path, rows, columns):
        serial.json("simulate", "distributed", path, "--rows", rows, "--columns", columns)
        return path

    def fit(command, path, ranks):
        rows = serial.json(command, path)["rows"] / ranks
        return harness.Run({"seconds": {"total": 1}}, 1, 200 + rows * 150e-6)

    for name, value in {"simulate": simulate, "mpisurv": fit, "warm_up": lambda: None, "MODEL_ROWS": 50}.items():
        monkeypatch.setattr(memory, name, value)
    memory.main(["--only", "cox", "--rows", "100", "200", "--ranks", "2", "--out", str(tmp_path)])
    [[row]] = json.loads((tmp_path / "memory.json").read_text()).values()
    assert (row["Data"], row["Bytes a row"]) == ("late", pytest.approx(150 - 2 * 8 * memory.COLUMNS))
