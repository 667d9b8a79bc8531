"""Sharing a host's cores between its ranks."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)
from threadpoolctl import ThreadpoolController

from mpisurv.parallel.comm import Comm
from mpisurv.parallel.launch import usable_cores


@contextmanager
def shared_cores(comm: Comm) -> Iterator[int]:
    """Limit BLAS to this rank's share of the cores it may run on; a lower OMP_NUM_THREADS stands. Collective."""
    cores = usable_cores()
    with comm.node() as node:
        sharers = sum(bool(cores & others) for others in node.collect(cores))
    pools = ThreadpoolController()
    allowed = filter(None, (pool["num_threads"] for pool in pools.info()))
    threads = min([max(1, len(cores) // sharers), *allowed])
    with pools.limit(limits=threads):
        yield threads
