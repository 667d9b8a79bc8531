import pytest
from ranks import Job, Ranks, settle_in
from samples import PBC, PBC_OUTCOME
from threadpoolctl import threadpool_limits


def pytest_configure():
    settle_in()


def pytest_make_parametrize_id(val, argname):
    """For tests that pair each case with its own number of ranks."""
    return f"{val}-ranks" if argname == "ranks" else None


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """More would only spin against the other test processes."""
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own)

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def on():
    """on[3] is three ranks. All sizes share one job, since each process takes seconds to import what it needs."""
    job = Job(4)
    yield {size: Ranks(size, job) for size in (1, 2, 3, 4)}
    job.close()


@pytest.fixture(autouse=True)
def figures_unless_undrawn(request, on):
    """Figures take far longer than a small fit."""
    if mark := request.node.get_closest_marker("undrawn"):
        for size, job in on.items():
            job.draws = size == mark.kwargs.get("except_on")
    yield
    for job in on.values():
        job.draws = True


@pytest.fixture(params=[1, 2, 3, 4], ids=lambda size: f"{size}-ranks")
def ranks(request, on):
    return on[request.param]


@pytest.fixture(params=[1, 3], ids=lambda size: f"{size}-ranks")
def one_or_three(request, on):
    return on[request.param]


@pytest.fixture
def serial(on):
    return on[1]


@pytest.fixture(scope="session")
def pbc(on, tmp_path_factory):
    """The 276 complete rows, as HDF5."""
    path = tmp_path_factory.mktemp("pbc") / "pbc.h5"
    on[1].json("convert", PBC, path, *PBC_OUTCOME, "--id", "id", "--drop-missing")
    return path


@pytest.fixture
def saved(tmp_path):
    """Writes a frame as a table, and returns its path."""

    def save(frame, name="t.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save
