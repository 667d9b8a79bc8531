"""Small inputs that survival libraries get wrong. Each runs on up to 4 ranks, with any bad row on the last."""

import numpy as np
import pytest
from ranks import mpisurv
from samples import B_ENTRY, B_G, B_Z, SIX, B, numbers, read_table, simulated, write_hdf5, write_table


@pytest.fixture
def table(tmp_path):
    """Table B, with these columns added or replaced."""
    return lambda **columns: write_table(tmp_path / "b.csv", **{**B, **columns})


def last_is(value, column):
    return [*column[:-1], value]


def test_a_zero_time_suits_kaplan_meier_but_not_log_time(one_or_three, tmp_path):
    path = write_table(tmp_path / "t.csv", time=[3, 2, 0], event=[1, 1, 1])
    assert one_or_three.json("km", path)["curves"][0]["curve"]["survival"] == pytest.approx([2 / 3, 1 / 3, 0])
    message = one_or_three.refusal("average", path)
    assert "'time' is zero in 1 row: row 3" in message
    assert "--min-time" in message
    for data in (path, write_hdf5(tmp_path / "t.h5", [1, 2, 4], [3, 2, 0], [1, 1, 1])):
        found = one_or_three.json("average", data, "--min-time", 0.5, "--covariates", "")
        assert found["coefficients"] == pytest.approx({"intercept": np.log(3) / 3})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": [2, 3, 3, 5, 7, 8, -1, -2]}, "'time' is negative in 2 rows, first in row 7"),
        ({"time": last_is("", B["time"])}, "'time' is missing or infinite in 1 row: row 8"),
        ({"event": last_is("NA", B["event"])}, "'event' is missing or infinite in 1 row: row 8"),
        ({"x": last_is("", B["x"])}, "'x' is missing or infinite in 1 row: row 8"),
        ({"x": last_is("Inf", B["x"])}, "'x' is missing or infinite in 1 row: row 8"),
        ({"entry": last_is(12, B_ENTRY)}, "'entry' is at or after the time in 1 row: row 8"),
        ({"x": last_is("<0.1", B["x"])}, "'x' is not a number in 1 row: row 8 (line 9: '<0.1')"),
        ({"x": last_is("#DIV/0!", B["x"])}, "'x' is not a number in 1 row: row 8 (line 9: '#DIV/0!')"),
        ({"time": last_is("#DIV/0!", B["time"])}, "'time' is not a number in 1 row: row 8"),
        ({"name": [f"p{row}" for row in range(8)]}, "'name' has 8 different values in 8 rows, like an identifier"),
    ],
)
def test_bad_cells_in_a_table_are_refused(one_or_three, table, tmp_path, columns, message):
    entry = ("--entry", "entry") if "entry" in columns else ()
    assert message in one_or_three.refusal("average", table(**columns), *entry, "-o", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["b.csv"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("time", -1, "'time' is negative"),
        ("time", np.inf, "'time' is missing or infinite"),
        ("event", 2, "'event' is not 0 or 1"),
        ("entry", 12, "'entry' is at or after the time"),
        ("x", np.nan, "'x1' is missing, infinite or beyond 1e+140"),
        ("x", -np.inf, "'x1' is missing, infinite or beyond 1e+140"),
    ],
)
def test_bad_cells_in_hdf5_are_refused(one_or_three, tmp_path, name, value, message):
    columns = {key: np.array(values, float) for key, values in {**B, "entry": [0] * 8}.items()}
    columns[name][[3, 6]] = value  # censored rows, which IPCW would otherwise never look at
    path = write_hdf5(tmp_path / "b.h5", **columns)
    for command in (["info"], ["average"], ["average", "--method", "full"], ["km", "--by", "x1"]):
        assert f"{message} in 2 rows, first in row 4" in one_or_three.refusal(*command, path)


def test_drop_missing_reports_what_it_dropped_and_looks_only_at_columns_in_use(ranks, table):
    path = table(x=last_is("", B["x"]), z=["inf", *B_Z[1:]], unused=[""] * 8)
    found = ranks.json("average", path, "--drop-missing", "--exclude", "unused")
    assert (found["rows"], found["left_out"]) == (6, {"missing x": 1, "missing z": 1})


@pytest.mark.parametrize(("censored", "event"), [(0, 1), ("FALSE", "TRUE"), ("no", "Yes"), ("0.0", "1.0")])
def test_plain_event_codings_need_no_flag(one_or_three, table, censored, event):
    assert one_or_three.json("info", table(event=[event if seen else censored for seen in B["event"]]))["events"] == 6


@pytest.mark.parametrize(
    ("codes", "listing", "value"),
    [("22212212", "'1', '2'", "2"), ("22202212", "'0', '1', '2'", "2"), ("dddaddad", "'alive', 'dead'", "dead")],
)
def test_other_event_codings_are_never_guessed(one_or_three, table, codes, listing, value):
    path = table(event=[{"d": "dead", "a": "alive"}.get(code, code) for code in codes])
    assert f"holds {listing}. Say which means the event with --event-value" in one_or_three.refusal("km", path)
    assert one_or_three.json("km", path, "--event-value", value)["events"] == 6
    assert "matches no row" in one_or_three.refusal("km", path, "--event-value", "7")


def test_tiny_times_stay_distinct(ranks, tmp_path):
    path = write_table(tmp_path / "t.csv", time=[1e-10, 2e-10, 3e-10], event=[1, 1, 1])
    assert ranks.json("km", path)["curves"][0]["curve"]["time"] == [1e-10, 2e-10, 3e-10]


@pytest.mark.undrawn
def test_ipcw_least_squares_is_that_of_r_in_any_unit(one_or_three, table, tmp_path):
    medians = []
    for unit in (1, 24):
        path, out = table(time=[unit * time for time in B["time"]]), tmp_path / str(unit)
        found = one_or_three.json("average", path, "--method", "full", "-o", out)
        assert found["largest_model"] == pytest.approx({"intercept": 2.051214 + np.log(unit), "x": -0.700118}, abs=1e-6)
        one_or_three.json("predict", out, path, "-o", out / "p.csv")
        medians.append(numbers(read_table(out / "p.csv")["median_time"]) / unit)
    assert medians[1] == pytest.approx(medians[0], rel=1e-6)


@pytest.mark.parametrize("method", ["bj", "full"])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([0.1] * 8, "'c' is constant"),
        (["same"] * 8, "'c' is constant"),
        ([1 - x for x in B["x"]], "'c' is collinear with 'x'"),
        ([1 - event for event in B["event"]], "'c' is constant among the rows with an event"),
    ],
)
def test_columns_that_tell_nothing_are_named(one_or_three, table, method, column, message):
    assert message in one_or_three.refusal("average", table(c=column), "--method", method)


@pytest.mark.parametrize("method", ["bj", "full"])
def test_a_column_constant_within_each_rank_is_fine_when_pooled(ranks, serial, table, method):
    path = table(half=[0, 0, 0, 0, 1, 1, 1, 1])
    found, expected = (job.json("average", path, "--method", method)["coefficients"] for job in (ranks, serial))
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.undrawn
def test_predictions_for_few_rows_are_those_of_the_batch(one_or_three, table, tmp_path):
    path, model = table(g=B_G), tmp_path / "model"
    one_or_three.json("average", path, "--phi", 0, "-o", model)

    def predicted(data):
        one_or_three.json("predict", model, data, "--at", 5, "-o", tmp_path / "p.csv", "--force")
        found = read_table(tmp_path / "p.csv")
        return np.array([numbers(found[name]) for name in ("linear_predictor", "median_time", "survival_at_5")]).T

    batch = predicted(path)
    assert batch[1, 0] != pytest.approx(batch[4, 0])  # the level matters
    assert predicted(write_table(tmp_path / "one.csv", g=["b"], x=[0])) == pytest.approx(batch[[1]])
    one_or_three.json("convert", path, tmp_path / "only-b.h5", "--where", "g = 'b'")
    assert predicted(tmp_path / "only-b.h5") == pytest.approx(batch[[1, 2, 5, 6]])
    unseen = write_table(tmp_path / "new.csv", g=["a", "c"], x=[0, 1])
    assert "level 'c', which the model never saw" in one_or_three.refusal(
        "predict", model, unseen, "-o", tmp_path / "q.csv"
    )
    assert not (tmp_path / "q.csv").exists()


def test_counts_do_not_overflow(ranks, tmp_path):
    time = np.append(np.full(99_999, 2.0), 1.0)
    [curve] = ranks.json("km", write_hdf5(tmp_path / "d.h5", time, time, time == 1), "--at", 1)["curves"]
    assert curve["at"][0]["standard_error"] == pytest.approx(9.99995e-6, rel=1e-6)


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_a_wild_censored_x_leaves_the_slope_alone(one_or_three, tmp_path, rows):
    x, time, event = simulated(rows, [1.0])
    x[-1], event[-1] = 99999, False
    found = one_or_three.json("average", write_hdf5(tmp_path / "d.h5", x, time, event))
    assert found["coefficients"] == pytest.approx({"intercept": 0, "x1": 1}, abs=4 / np.sqrt(rows))


@pytest.mark.parametrize("method", ["bj", "full"])
@pytest.mark.parametrize("level", ["a", "z"], ids=["baseline", "other"])
def test_a_level_with_no_events_is_named(one_or_three, table, method, level):
    message = one_or_three.refusal("average", table(g=["m", "m", "n", level, "n", "m", level, "n"]), "--method", method)
    assert f"'g' has no events at level '{level}'" in message
    assert "Merge it" in message


@pytest.mark.parametrize("method", ["full", "os", "gei1", "gei2"])
def test_late_entry_is_refused_where_it_cannot_be_used(one_or_three, table, method):
    path = table(entry=B_ENTRY)
    assert "`mpisurv average` without --method" in one_or_three.refusal(
        "average", path, "--entry", "entry", "--method", method
    )
    assert one_or_three.json("average", path, "--entry", "entry")["converged"]


@pytest.mark.parametrize("method", ["bj", "full"])
@pytest.mark.parametrize(
    "columns",
    [{"time": [2, 5, 6], "event": [1, 1, 1], "x": [1, 2, 4]}, {**B, "event": [1, 1, 1, 0, 1, 1, 0, 0]}],
    ids=["more-ranks-than-rows", "a-rank-with-no-events"],
)
def test_idle_ranks_give_the_serial_result(on, tmp_path, method, columns):
    path = write_table(tmp_path / "t.csv", **columns)
    found, expected = (on[size].json("average", path, "--method", method)["coefficients"] for size in (4, 1))
    assert found == pytest.approx(expected, abs=1e-9)
    assert on[4].json("km", path)["curves"] == on[1].json("km", path)["curves"]


@pytest.mark.undrawn
def test_a_model_from_three_ranks_predicts_the_same_with_no_mpi(on, pbc, tmp_path):
    on[3].json("average", pbc, *SIX, "-o", tmp_path / "model")
    on[3].json("predict", tmp_path / "model", pbc, "--at", 1000, "-o", tmp_path / "three.csv")
    no_library = {"MPI4PY_LIBMPI": str(tmp_path / "absent.so")}
    arguments = ("predict", tmp_path / "model/model.h5", pbc, "--at", 1000, "-o", tmp_path / "one.csv")
    as_launched = {"PMI_RANK": "0", "PMI_SIZE": "2"}
    assert "No MPI library" in mpisurv(*arguments, environment=no_library | as_launched).err
    assert mpisurv(*arguments, environment=no_library).status == 0
    assert (tmp_path / "one.csv").read_text() == (tmp_path / "three.csv").read_text()
