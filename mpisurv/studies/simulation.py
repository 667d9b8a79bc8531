"""Writing a design at any size, a chunk at a time."""

import math
from collections.abc import Iterator

import numpy as np

from mpisurv.arrays import Array
from mpisurv.design.schema import INTERCEPT
from mpisurv.job import progress
from mpisurv.parallel.comm import SERIAL, Comm
from mpisurv.studies.designs import SimulationDesign, schema_of

CHUNK_CELLS = 2**19


def simulated_chunks(design: SimulationDesign, rows: int, seed: int, comm: Comm) -> Iterator[dict[str, Array]]:
    """On rank 0, the chunks in order; on the others, nothing. Collective.

    Ranks draw chunks in turn. Each chunk is seeded by its number, so the ranks do not matter.
    """
    if design.adaptive and comm.size > 1:  # each chunk needs the one before
        yield from simulated_chunks(design, rows, seed, SERIAL) if comm.is_root else ()
        return
    drawn = None
    schema = schema_of(design)
    columns = schema.width + (INTERCEPT in design.coefficients)
    size = max(1, CHUNK_CELLS // (math.prod(schema.image.shape) if schema.image else max(columns, 50)))
    for first in range(0, rows, size * comm.size):
        start = first + size * comm.rank
        chunk = None
        if start < rows:
            drawn = design.draw(np.random.default_rng([seed, start // size]), min(size, rows - start), drawn)
            chunk = {"x": drawn.x, "time": drawn.outcomes.time, "event": drawn.outcomes.event}
            if drawn.images is not None:
                chunk["image"] = drawn.images
        for rank in range(comm.size):  # one at a time, so that rank 0's memory does not grow with the ranks
            yield from filter(None, comm.to_root(chunk if rank == comm.rank else None))
        progress.advance(min(first + size * comm.size, rows), rows)
