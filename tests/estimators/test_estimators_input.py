"""What the Python classes take as X and y: the clean result, or a message that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import B_G, B_Z, B, simulated

from mpisurv import AFTRegression, CoxRegression, FitWarning, InputError, ModelAveraging, TraceRegression

X, Y = pd.DataFrame({"x": B["x"], "z": B_Z}), pd.DataFrame({"time": B["time"], "event": B["event"]})
R_COEFFICIENTS = [1.007517, 0.059354]
FLAGS = Y["event"].to_numpy(bool)


def structured(**fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields)).view(np.ndarray)


@pytest.mark.parametrize(
    "x",
    [
        X.to_numpy(),
        np.asfortranarray(X, np.float32),
        X.to_numpy().tolist(),
        X.to_numpy(object),
        np.ma.masked_invalid(X.to_numpy(float)),
        X.convert_dtypes(),
        X.map(Decimal),
        X.astype({"z": str}),
        X.astype({"x": bool}),
        X.astype({"x": "category"}),
        X.assign(x=X["x"].map({0: "no ", 1: "yes"})),
        X.assign(x=["Yes", "no", "yes", "yes", "NO", "yes", "no", "no"]),
        X.assign(x=pd.Categorical(X["x"].map({0: "low", 1: "high"}), ["unused", "low", "high"])),
        X.assign(x=pd.cut(X["x"] * 10 + 1, [-20, 5, 20])),
        X.assign(id=list("abcdefgh")),
        pd.DataFrame(X.to_numpy()),
        structured(x=B["x"], z=B_Z),
        pl.DataFrame(X.to_dict("list")),
        pl.DataFrame({"x": pl.Series([["low", "high"][x] for x in B["x"]], dtype=pl.Enum(["low", "high"])), "z": B_Z}),
        pl.DataFrame({"x": pl.Series([["a", "b"][x] for x in B["x"]], dtype=pl.Categorical), "z": B_Z}),
    ],
)
def test_every_form_of_x_gives_rs_fit(x):
    model = CoxRegression().fit(x, Y)
    assert model.coef_ == pytest.approx(R_COEFFICIENTS, abs=1e-6)
    assert model.predict(x) == pytest.approx(X.to_numpy() @ model.coef_)
    assert model.predict(x[1:2]) == pytest.approx(model.coef_[1])  # one row, and so one level


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (structured(Status=FLAGS, Survival_in_days=B["time"]), {}),
        (structured(days=B["time"], died=FLAGS), {}),
        (pl.DataFrame({"Event": FLAGS, "TIME": B["time"]}), {}),
        (Y.assign(time=pd.to_timedelta(Y["time"], "D")), {}),
        (Y.assign(event=np.where(FLAGS, "Yes", "no")), {}),
        (Y.assign(event=Y["event"] + 1.0), {"event_value": 2}),
        ({"censored": ~FLAGS, "days": B["time"]}, {"time": "days", "event": "censored", "event_value": False}),
    ],
)
def test_every_form_of_y_gives_rs_fit(y, options):
    model = CoxRegression(**options).fit(X, y)
    assert model.coef_ == pytest.approx(R_COEFFICIENTS, abs=1e-6)
    assert model.score(X, y) == model.score(X, structured(event=FLAGS, time=B["time"])) > 0.6


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y.assign(event=Y["event"] + 1), "holds '1', '2'. Say which means the event with `event_value`"),
        (X, Y.rename(columns={"time": "event", "event": "time"}), "swapped"),
        (X, structured(time=FLAGS, event=B["time"]), "swapped"),
        (X, Y.assign(censored=~FLAGS).drop(columns="event"), "no column 'event' in y"),
        (X, Y.assign(start=1), "also has 'start'"),
        (X, Y.to_numpy(), "y must be a frame"),
        (X, (Y["time"], Y["event"]), "y must be a frame"),
        (X, Y["time"], "y must be a frame"),
        (X, Y.assign(entry=3), "'entry' is at or after the time in 3 rows, first in row 0"),
        (X, Y[::-1], "different indexes"),
        (X, {"time": Y["time"], "event": Y["event"][::-1]}, "different indexes"),
        (X[:7], Y, "X has 7 rows, and y has 8"),
        (X[:0], Y[:0], "no rows"),
        (X.assign(time=Y["time"]), Y, "'time', which belongs to the outcome"),
        (X[["x", "x"]], Y, "more than one column named 'x'"),
        (X.assign(z=[*B_Z[:7], "<0.1"]), Y, "'z' is not a number in 1 row: row 7 .* '<0.1'"),
        (X.assign(z=list("abcdefgh")), Y, "like an identifier"),
        (X.assign(z=pd.Timestamp(0)), Y, "'z' holds dates"),
        (X.assign(z=[[1]] * 8), Y, "'z' holds objects of type list"),
        (X.to_numpy(complex), Y, "complex"),
        (np.zeros((8, 2001)), Y, "without a penalty the limit is 2,000"),
        (np.zeros((8, 100_001)), Y, "the limit is 100,000"),
        (np.zeros((8, 2, 2)), Y, "only TraceRegression"),
        (pl.LazyFrame({"x": B["x"]}), Y, "Collect it"),
        ("table.csv", Y, "an array or a data frame, not str"),
    ],
)
def test_bad_input_is_refused_by_its_cause(x, y, message):
    with pytest.raises(InputError, match=message):
        CoxRegression().fit(x, y)


LAST = np.arange(8) == 7


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X.assign(z=X["z"].mask(LAST)), Y),
        (X.assign(z=X["z"].mask(LAST, np.inf)), Y),
        (X.assign(z=X["z"].astype("Int64").mask(LAST)), Y),
        (X.assign(z=np.array([*B_Z[:7], pd.NA], object)), Y),
        (X.assign(z=[*B_G[:7], None]), Y),
        (X.assign(z=[*B_G[:7], "NA"]), Y),
        (X.assign(z=pd.Categorical([*B_G[:7], None])), Y),
        (pl.DataFrame({"x": B["x"], "z": [*B_Z[:7], None]}), Y),
        (pl.DataFrame({"z": [*FLAGS[1:].tolist(), None]}), Y),
        (np.ma.array(X, mask=np.c_[LAST, LAST]), Y),
        ([*X.to_numpy()[:7].tolist(), [1, None]], Y),
        (X, Y.assign(event=Y["event"].astype("boolean").mask(LAST))),
        (X, np.ma.array(structured(event=FLAGS, time=B["time"]), mask=[(last, False) for last in LAST])),
    ],
)
def test_a_missing_cell_is_refused_or_counted(x, y):
    with pytest.raises(InputError, match="is missing or infinite in 1 row: row 7"):
        CoxRegression().fit(x, y)
    model = CoxRegression(drop_missing=True).fit(x, y)
    assert model.coef_ == pytest.approx(CoxRegression().fit(x[:7], y[:7]).coef_)
    assert "Left out: 1 row" in model.summary().text


def test_new_rows_are_matched_by_name():
    x = X.assign(x=B_G)
    model = CoxRegression(drop_missing=True).fit(x, Y)
    assert model.feature_names_in_.tolist() == ["x", "z"]
    assert model.predict(x[["z", "x"]].assign(seen=pd.Timestamp(0))) == pytest.approx(model.predict(x))
    assert model.predict_survival(x[:0], [1, 2]).shape == (0, 2)
    with pytest.warns(FitWarning, match="by position, as 'x', 'z'"):
        assert model.predict(x.to_numpy()) == pytest.approx(model.predict(x))
    for new, message in [
        (x.assign(x="c"), "the level 'c', which the model never saw"),
        (x.assign(z=np.nan), "'z' is missing"),
        (x.assign(z="high"), "'z' is not a number"),
        (x.rename(columns={"z": "zz"}), "no column 'z' in X. Did you mean 'zz'"),
        (np.zeros((2, 3)), "must have 2 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(new)
    with pytest.raises(InputError, match="not negative"):
        model.predict_survival(x, [-1])


def test_a_baseline_or_an_event_value_that_matches_nothing_is_refused():
    assert CoxRegression(baseline={"x": 1.0}).fit(X, Y).coef_names_ == ["x[0]", "z"]
    with pytest.raises(InputError, match="x=7 names no level"):
        CoxRegression(baseline={"x": 7}).fit(X, Y)
    with pytest.raises(InputError, match="`event_value` '2' matches no row"):
        CoxRegression(event_value=2).fit(X, Y)


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
@pytest.mark.parametrize("model", [CoxRegression(), AFTRegression(), ModelAveraging("rc-sjma"), TraceRegression(0.3)])
def test_the_users_arrays_are_neither_changed_nor_kept(model):
    x, time, event = simulated(60, [1.0, 0.5, 0, 0])
    x = x.reshape(60, 2, 2) if isinstance(model, TraceRegression) else x
    x_before, time_before = x.copy(), time.copy()
    predicted = model.set_params(min_time=1).fit(x, {"time": time, "event": event}).predict(x)
    assert (x == x_before).all() & (time == time_before).all()
    x[:], model.coef_[:] = 0, 0
    assert (model.predict(x_before) == predicted).all()


@pytest.mark.parametrize(("labels", "message"), [("F,f,m,m", "differ only in letter case"), ("a,b,b,#REF!", "error")])
def test_doubtful_labels_are_refused_as_in_a_table(labels, message):
    with pytest.raises(InputError, match=message):
        CoxRegression().fit(X.assign(z=labels.split(",") * 2), Y)


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
def test_a_saved_model_finds_its_names_and_its_images_in_files(serial, tmp_path):
    random = np.random.default_rng(1)
    images, table = random.normal(size=(40, 2, 3)), pd.DataFrame({"se\u0301x ": ["e\u0301", "m"] * 20})
    x = table.assign(image=list(images))
    model = TraceRegression(0.05).fit(x, {"time": np.exp(images[:, 0, 0] + random.normal(size=40)), "event": [1] * 40})
    model.save(tmp_path / "m.h5")
    table.to_csv(tmp_path / "t.csv", index_label="id")
    np.savez(tmp_path / "i.npz", x=images, id=table.index)
    serial.json(
        "predict", tmp_path / "m.h5", tmp_path / "t.csv", "--images", tmp_path / "i.npz", "-o", tmp_path / "p.csv"
    )
    assert pd.read_csv(tmp_path / "p.csv")["linear_predictor"].tolist() == pytest.approx(model.predict(x))
