"""Which rows make up each block, and which rank holds them."""

import heapq
from collections.abc import Sequence

from mpisurv.errors import InputError
from mpisurv.wording import option

MAX_BLOCKS = 10_000


def even_split(rows: int, pieces: int) -> list[int]:
    """Sizes of contiguous ranges, the first `rows mod pieces` of them one row longer."""
    return [rows // pieces + (piece < rows % pieces) for piece in range(pieces)]


def block_sizes(rows: int, blocks: int | None, ranks: int) -> list[int]:
    """Of one table or file, which by default has a block for each rank."""
    if blocks is not None and not 1 <= blocks <= min(rows, MAX_BLOCKS):
        raise InputError(f"{option('blocks')} must be from 1 to {min(rows, MAX_BLOCKS):,} for these data.")
    return even_split(rows, blocks or ranks)


def share_of(rank: int, ranks: int, sizes: Sequence[int]) -> list[tuple[int, range]]:
    """A rank's (block, rows within that block) pairs. Rank order is row order.

    A rank holds either whole blocks or a piece of one, so the ranks that share a block form a team.
    """
    if ranks < len(sizes):
        total = max(sum(sizes), 1)
        start = 0
        share = []
        for block, size in enumerate(sizes):
            if min(ranks * (2 * start + size) // (2 * total), ranks - 1) == rank:  # where its middle row falls
                share.append((block, range(size)))
            start += size
        return share
    for block, team_size in enumerate(_team_sizes(ranks, sizes)):
        if rank < team_size:
            pieces = even_split(sizes[block], team_size)
            return [(block, range(sum(pieces[:rank]), sum(pieces[: rank + 1])))]
        rank -= team_size
    raise ValueError("rank out of range")


def _team_sizes(ranks: int, sizes: Sequence[int]) -> list[int]:
    """One rank for each block, and each spare one to the block with the most rows per rank."""
    teams = [1] * len(sizes)
    busiest = sorted((-float(size), block) for block, size in enumerate(sizes))
    for _ in range(ranks - len(teams)):
        _, block = busiest[0]
        teams[block] += 1
        heapq.heapreplace(busiest, (-sizes[block] / teams[block], block))
    return teams
