"""Which codes are censoring and which compete, by every way in; and the time that new rows are given."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import FLCHAIN, PBC, PBC_OUTCOME, write_hdf5

from mpisurv import CoxRegression, load
from mpisurv.data.fingerprint import fingerprint
from mpisurv.design.causes import POOLED, plainly_censored
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.estimators.frames import Frame
from mpisurv.estimators.reading import for_model
from mpisurv.methods import COX, KM
from mpisurv.parallel.comm import SERIAL
from mpisurv.tables.convert import convert
from mpisurv.tables.loading import open_data

pytestmark = pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")

TWO = {"event_value": ("2",)}


def table(path, codes, **columns):
    pd.DataFrame({"time": np.arange(len(codes)) + 1, "event": list(codes), **columns}).to_csv(path, index=False)
    return path


def converted(path, codes, **options):
    convert([table(path.with_suffix(".csv"), codes)], path, TableOptions(**TWO | options), SERIAL)
    return path


def opened(*paths, like=None, comm=SERIAL, **options):
    with open_data(paths, TableOptions(**options), comm, like=like) as rows:
        return rows


def endings(rows):
    """A character for each row: E for the event, a dot for censoring, or its competing code."""
    outcomes, names = rows.outcomes, [".", *rows.schema.causes]
    assert (outcomes.competing is not None) == bool(rows.schema.causes)
    competing = np.zeros(len(rows), int) if outcomes.competing is None else outcomes.competing
    return "".join("E" if event else names[cause] for event, cause in zip(outcomes.event, competing, strict=True))


def endings_of_sites(comm, paths):
    return endings(opened(*paths, comm=comm))


def test_the_labels_that_say_censored():
    plain = """0|0.0|FALSE|Alive|ALIVE.|Still alive|alive with disease|Living|0:DiseaseFree|1 - Alive|censored
    Right-censored|Administrative censoring|Lost|lost to follow-up|Loss to FU|lostToFollowup|LTFU|LtFU|No event"""
    others = """1|0.5|0-5|not alive|non-censored|uncensored|Censored: no|Discharged alive|Living donor|Graft lost
    Lost graft|Alive or dead of other cause|Dead|C|F|(missing)"""
    for labels, expected in ((plain, True), (others, False)):
        assert [each for each in labels.replace("\n", "|").split("|") if plainly_censored(each) != expected] == []


@pytest.mark.parametrize(
    ("codes", "options", "expected"),
    [
        ("1212", {}, ".E.E"),
        ("0123", {}, ".1E3"),
        ("0123", {"event_value": ("2,3",)}, ".1EE"),
        ("0123", {"censored_value": ("1,3",)}, "0.E."),
        ("1212", {"censored_value": ("0",)}, "1E1E"),
        ("0121", {"where": "time > 1"}, "1E1"),
        ("1020", {"where": "time > 1"}, ".E."),
        (["Alive", "T", "2.0", "lost", "alive", "t"], {}, ".TE..T"),
    ],
)
def test_the_rule(tmp_path, codes, options, expected):
    rows = opened(table(tmp_path / "t.csv", codes), **TWO | options)
    assert (endings(rows), rows.schema.risk_warnings) == (expected, [])
    assert rows.sample.censored == expected.count(".")
    rows.schema.require_causes()


def test_unclear_codes_are_settled_after_conversion(tmp_path):
    path = converted(tmp_path / "t.h5", "1233")
    assert endings(opened(path)) == ".E.."
    with pytest.raises(InputError, match=r"holds '1', '3', and none plainly.*--censored-value"):
        COX(fine_gray=True).fit(opened(path))
    settled = [opened(path, censored_value=(code,)) for code in "13"]
    assert list(map(endings, settled)) == [".E33", "1E.."]
    assert settled[0].sample.notes == (
        "The event is event = 2; rows with '1' count as censored; '3' competes with the event.",
    )
    checksums = set()
    for code in "13":
        with open_data([path], TableOptions(censored_value=(code,)), SERIAL) as rows:
            checksums.add(fingerprint(rows, np.arange(4)))
    assert len(checksums) == 2
    with pytest.raises(InputError, match="cannot be both"):
        opened(path, censored_value=("2",))
    for data in (converted(tmp_path / "u.h5", ["alive", "1", "2"]), tmp_path / "u.csv"):
        with pytest.raises(InputError, match="'alve' matches no row, so 'alive' would be a competing event"):
            opened(data, **TWO, censored_value=("alve",))


def test_sites_that_were_converted_apart(on, tmp_path):
    paths = [converted(tmp_path / f"{codes}.h5", codes) for codes in ("121", "020", "3243")]
    assert [h5py.File(path).attrs["format_version"] for path in paths] == [1, 1, 2]
    assert "".join(on[3].run(endings_of_sites, paths)) == "1E1.E.3E43"
    with pytest.raises(InputError, match="disagree on whether '3' means censored"):
        opened(*(converted(tmp_path / f"{code}.h5", "234", censored_value=(code,)) for code in "34"))
    recoded = tmp_path / "recoded.h5"  # its 0 says nothing of another coding's 1
    convert([table(tmp_path / "t.csv", "11", dead=[0, 1])], recoded, TableOptions(event="dead", covariates=()), SERIAL)
    assert endings(opened(paths[0], recoded)) == ".E..E"


def test_the_rarest_causes_are_pooled_by_their_subjects(tmp_path):
    path = table(tmp_path / "t.csv", "02abcdefghijkl", n=[1, 1, 1, 2, 3, *range(9, 18)])
    rows = opened(path, **TWO, counts="n")
    assert rows.sample.competing == dict(zip("defghijkl", range(9, 18), strict=True)) | {POOLED: 6}
    new = opened(table(tmp_path / "new.csv", "2azl"), like=rows.schema)
    assert endings(new) == f"E{POOLED}{POOLED}l"


def test_a_file_that_is_written_by_hand(tmp_path):
    status = np.array([0, 1, 2, 1])
    path = write_hdf5(tmp_path / "t.h5", np.arange(4.0), np.ones(4), status == 2, cause=status)
    assert "/cause is not used" in opened(path).sample.notes[0]
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="needs the attribute 'labels'"):
        opened(path)
    with h5py.File(path, "a") as file:
        file["cause"].attrs["labels"] = ["W", "T"]
    assert (endings(opened(path)), endings(opened(path, censored_value=("t",)))) == (".TET", "W.E.")
    with h5py.File(path, "a") as file:
        file["cause"][3] = -1
    with pytest.raises(InputError, match="'cause' is no position among its labels in 1 row: row 4"):
        opened(path)


@pytest.mark.parametrize("codes", ["0120", "1231"])
def test_version_1_has_lost_its_causes(tmp_path, codes):
    path = converted(tmp_path / "t.h5", codes)
    with h5py.File(path, "a") as file:
        schema = json.loads(file.attrs["schema"])
        kept = {"terms": [], "options": schema["options"], "censored": schema["codes"]}
        file.attrs.update(format_version=1, schema=json.dumps(kept), conversion="{}")
        del file["cause"]
    rows = opened(path)
    [warning] = rows.schema.risk_warnings
    assert "overstates the absolute risk: convert the table again" in warning
    assert (rows.sample.notes, rows.schema.format_version, rows.outcomes.competing) == ((warning,), 1, None)
    rows.schema.require_causes()
    curves = KM().fit(rows).sample
    assert (curves.notes, curves.warnings) == ((), (warning,))
    with pytest.raises(InputError, match="on its table again"):
        COX(fine_gray=True).fit(rows)
    with pytest.raises(InputError, match=r"does not tell .* apart"):
        opened(path, censored_value=("1",))
    assert opened(path, censored_value=tuple(schema["codes"])).schema.risk_warnings == []


@pytest.mark.parametrize(
    ("fitted", "new", "expected", "warning"),
    [
        ("0123", "323", "3E3", ""),
        ("012", "124", "1E4", "never saw the code '4'"),
        ("012", ["lost", "2", "1"], ".E1", ""),
        ("012", "020", ".E.", "these rows show none"),
        ("12", "123", ".E3", "the model was fitted with none"),
    ],
)
def test_new_rows_are_read_as_the_model_was(tmp_path, fitted, new, expected, warning):
    model = opened(table(tmp_path / "fitted.csv", fitted), **TWO).schema
    stored = converted(tmp_path / "new.h5", new)
    y = Frame.of({"time": np.ones(3), "event": list(new)}, "y")
    framed = for_model(model, Frame.of({"x": np.ones(3)}, "X"), y, SERIAL)
    for rows in (opened(stored, like=model), opened(tmp_path / "new.csv", like=model), framed):
        assert (endings(rows), rows.schema.causes[: len(model.causes)]) == (expected, model.causes)
        assert [warning in each for each in rows.sample.warnings] == ([True] if warning else [])


def test_reports_and_model_files(serial, tmp_path):
    text = serial.cli("info", PBC, *PBC_OUTCOME, "--covariates", "age").out
    assert "418 rows, 161 events, 25 competing (55.5% censored)" in text
    assert "Competing events: 25 with '1'." in text
    found = serial.json("info", PBC, *PBC_OUTCOME, "--covariates", "age", "--by", "status")
    assert {each["group"]: each["rows"] for each in found["groups"]} == {
        "censored": 232,
        "event": 161,
        "competing: 1": 25,
    }
    assert found["overall"]["competing_events"] == {"1": {"count": 25, "share": pytest.approx(25 / 418)}}
    frame = pd.read_csv(PBC)
    x, y = frame[["age"]], frame[["time", "status"]]
    fitted = CoxRegression(event="status", event_value=2).fit(x, y.to_records(index=False))
    assert "cause-specific" in fitted.summary().document["notes"][-1]
    fitted.save(tmp_path / "m.h5")
    assert h5py.File(tmp_path / "m.h5").attrs["model_format_version"] == 2
    ended = frame["status"] > 0
    assert load(tmp_path / "m.h5").evaluate(x[ended], y[ended]).document["competing_events"] == {"1": 25}


def test_what_tells_the_dead_from_the_living_is_no_covariate(serial, tmp_path):
    frame = pd.read_csv(FLCHAIN)[::8][["futime", "chapter", "death", "age"]]
    frame.assign(at_death=frame["age"].where(frame["death"] == 0)).to_csv(path := tmp_path / "t.csv", index=False)
    command = ("cox", path, "--time", "futime", "--event", "chapter", "--event-value", "Respiratory")
    command += ("--censored-value", "(missing)")
    assert "'death' tells which rows are events" in serial.refusal(*command, "--exclude", "at_death")
    assert "'at_death' is missing for" in serial.refusal(*command, "--exclude", "death", "--drop-missing")


def test_the_time_to_which_new_rows_have_survived(tmp_path):
    def given_in(data, given, model):
        if isinstance(data, pd.DataFrame):
            return for_model(model, Frame.of(data, "X"), None, SERIAL, given=given)
        with open_data([data], TableOptions(), SERIAL, outcomes=False, like=model, given=given) as rows:
            return rows

    dates = {"start": ["2024-01-01", "2024-01-08"], "seen": ["2024-01-01", "2024-01-22"], "end": ["2024-01-29"] * 2}
    frame = pd.DataFrame(dates).assign(event=1, x=[3, -1], gap=[1, None])
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    options = {"start_date": "start", "end_date": "end", "entry": "seen", "time_unit": "weeks", "covariates": ("x",)}
    convert([path], stored := tmp_path / "t.h5", TableOptions(**options), SERIAL)
    model = opened(stored).schema
    for data in (path, stored, frame):
        for given, entry in (("Seen", [0, 2]), ("end", [4, 3]), (0.0, [0, 0])):
            rows = given_in(data, given, model)
            assert (rows.outcomes.entry.tolist(), "--given" in str(rows.sample.notes)) == (entry, False)
        assert given_in(data, None, model).sample.notes[-1].endswith("from then on, give --given seen.")
    undated = opened(table(tmp_path / "u.csv", "11", x=[1, 2])).schema
    for data in (path, stored, frame):
        with pytest.raises(InputError, match="'x' is negative in 1 row"):
            given_in(data, "x", undated)
    with pytest.raises(InputError, match="'gap' is missing"):
        given_in(path, "gap", undated)
    with pytest.raises(InputError, match=r"'seen' is a date too\. There is no column 'start'"):
        given_in(frame[["seen", "x"]], "seen", model)


def test_a_stored_role_can_be_set_aside(serial, tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    path = write_hdf5(tmp_path / "t.h5", x, np.arange(40.0) + 1, np.ones(40), offset=x**2)
    assert "--exclude offset sets it aside" in serial.refusal("average", path, "--method", "full")
    assert serial.json("average", path, "--method", "full", "--exclude", "offset")["rows"] == 40
    assert "faults" not in serial.refusal("km", PBC, *PBC_OUTCOME, "--by", "sex,nope")
