"""The Python classes with `comm`, inside a user's MPI script."""

import pickle
import warnings

import numpy as np
import pytest
from samples import simulated
from sklearn.model_selection import GridSearchCV

import mpisurv
from mpisurv import (
    AFTRegression,
    CoxRegression,
    InputError,
    KaplanMeier,
    ModelAveraging,
    SequentialCox,
    TraceRegression,
)
from mpisurv.errors import Halt

pytestmark = pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")

MATRIX, TIME, EVENT = simulated(150, [1.0, -0.5, 1.0, 0, 0, 0])
ARM = np.array(["b", "c"] * 25 + ["a", "b", "c", "a"] * 25)  # the first rank lacks the baseline
X, Y = {"u": MATRIX[:, 0], "v": MATRIX[:, 1], "arm": ARM}, {"time": TIME, "event": EVENT}
WITH_IMAGES = {**X, "image": MATRIX[:, 2:].reshape(150, 2, 2)}
SHARES = [slice(0, 50), slice(0, 0), slice(50, 150)]


def world():
    from mpi4py import MPI

    warnings.simplefilter("ignore", mpisurv.FitWarning)
    return MPI.COMM_WORLD


def own(data, rank):
    """The last rank has its columns in another order."""
    if not isinstance(data, dict):
        return data[SHARES[rank]]
    return {name: data[name][SHARES[rank]] for name in (reversed(data) if rank == 2 else data)} if rank != 1 else None


def fit_and_score(comm, model, x):
    x, y = own(x, comm.rank), own(Y, comm.rank)
    model.set_params(comm=world()).fit(x, y)
    return model, model.score(x, y)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (CoxRegression(), MATRIX),
        (CoxRegression(strata="arm", route="rows"), X),
        (AFTRegression(average=True), X),
        (ModelAveraging(), X),
        (SequentialCox(0.5), X),
        (TraceRegression(0.5, folds=2, route="gather"), WITH_IMAGES),
        (KaplanMeier("arm"), X),
    ],
)
def test_every_rank_gets_the_serial_model(on, model, x):
    answers = on[3].run(fit_and_score, model, x)
    model.fit(x, Y)
    for theirs, score in answers:
        assert theirs.predict_survival(x, [0.5, 2]) == pytest.approx(model.predict_survival(x, [0.5, 2]), rel=1e-4)
        assert (theirs.predict(x) == answers[0][0].predict(x)).all()
        assert score == pytest.approx(model.score(x, Y)) == theirs.score(x, Y)
    with pytest.raises(InputError, match="A pickle cannot carry `comm`"):
        theirs.fit(x, Y)


def test_each_rank_with_rows_is_a_block(on):
    [(model, _), *_] = on[3].run(fit_and_score, ModelAveraging("os"), MATRIX[:, :2])
    assert model.summary().document["blocks"] == 2
    with pytest.raises(InputError, match="each rank's rows are one block"):
        on[3].run(fit_and_score, ModelAveraging("os", blocks=2), MATRIX)


class Unreadable:
    def __array__(self, dtype=None, copy=None):
        raise OSError("the disk is gone")


def fit_with_a_fault(comm, cells, parameters):
    x, last = own(X, comm.rank), comm.rank == 2
    model = CoxRegression(comm=world(), **(parameters if last else {}))
    with pytest.raises(Halt) as caught:
        model.fit({**x, **cells} if last else x, own(Y, comm.rank))
    return str(caught.value)


@pytest.mark.parametrize(
    ("cells", "parameters", "message"),
    [
        ({"u": [1.0] * 99 + [None]}, {}, "'u' is missing or infinite in 1 row: row 99 of rank 2"),
        ({"u": ["low", "high"] * 50}, {}, "'u' is not a number in 100 rows, first in row 0 of rank 2"),
        ({"u": [1.0] * 99}, {}, "has 99"),
        ({"w": [1.0] * 100}, {}, "Of ranks 0 and 2, only one has 'w' in X"),
        ({"u": Unreadable()}, {}, "Rank 2 failed with OSError('the disk is gone')"),
        ({}, {"ties": "breslow"}, "Ranks 0 and 2 differ in 'ties'"),
    ],
)
def test_a_fault_on_one_rank_is_raised_on_all(on, cells, parameters, message):
    [raised] = set(on[3].run(fit_with_a_fault, cells, parameters))
    assert message in raised


def as_a_user(comm, folder):
    """On a communicator of the user's own, with a message of theirs in flight."""
    team, rank = world().Split(0, comm.rank), comm.rank
    sending = team.isend("mine", (rank + 1) % 3)
    x, y = MATRIX[rank::3], np.rec.fromarrays([EVENT[rank::3], TIME[rank::3]])
    search = GridSearchCV(AFTRegression(comm=team), {"distribution": ["weibull", "lognormal"]}, cv=2).fit(x, y)
    search.best_estimator_.save(folder / "model.h5")
    stream = SequentialCox(0.5, comm=team)
    for start in range(25 * rank, 150, 75):
        stream.partial_fit(*({name: cells[start : start + 25] for name, cells in data.items()} for data in (X, Y)))
    assert team.recv() == "mine"
    sending.wait()
    team.Free()
    return search.best_score_, search.best_params_, stream.subjects_, pickle.dumps(search)


def test_a_grid_search_and_partial_fit_in_a_users_script(on, tmp_path):
    answers = on[3].run(as_a_user, tmp_path)
    _, best, subjects, pickled = answers[0]
    assert all(answer[:3] == answers[0][:3] for answer in answers)
    assert subjects == SequentialCox(0.5).fit(X, Y).subjects_ < 150
    expected = AFTRegression(**best).fit(MATRIX, Y).predict(MATRIX)
    assert mpisurv.load(tmp_path).predict(MATRIX) == pytest.approx(expected)
    assert b"mpi4py" not in pickled


def test_something_else_as_comm_is_refused():
    with pytest.raises(InputError, match=r"such as MPI\.COMM_WORLD"):
        CoxRegression(comm=4).fit(X, Y)
