import pytest
from ranks import Ranks
from samples import PBC, PBC_OUTCOME
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """More would only spin against the other test processes."""
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own)

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def on():
    """on[3] is a job of three ranks, started when first used."""
    jobs = {size: Ranks(size) for size in (1, 2, 3, 4)}
    yield jobs
    for job in jobs.values():
        job.close()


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
