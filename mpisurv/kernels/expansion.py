"""Building a tile of a formula's columns."""

from mpisurv.arrays import Floats, Ints
from mpisurv.kernels.compile import INDICES, MATRICES, MATRIX, OUT_MATRIX, VECTOR, kernel


@kernel(VECTOR, VECTOR, MATRICES, OUT_MATRIX)
def piecewise_cubics(x: Floats, knots: Floats, powers: Floats, out: Floats) -> None:
    """out[c, i] = the sum over p of powers[piece, c, p] (x[i] - the piece's left knot)^p"""
    for i in range(len(x)):
        piece = 0
        for k in range(len(knots)):
            piece += x[i] >= knots[k]
        offset = x[i] - knots[max(piece - 1, 0)]
        own = powers[piece]
        for c in range(len(out)):
            out[c, i] = own[c, 0] + offset * (own[c, 1] + offset * (own[c, 2] + offset * own[c, 3]))


@kernel(MATRIX, INDICES, INDICES, OUT_MATRIX)
def copy_columns(x: Floats, sources: Ints, targets: Ints, out: Floats) -> None:
    """out[:, targets] = x[:, sources]"""
    for i in range(len(x)):
        row, target = x[i], out[i]
        for j in range(len(sources)):
            target[targets[j]] = row[sources[j]]


@kernel(MATRIX, INDICES, INDICES, OUT_MATRIX)
def copy_rows_to_columns(built: Floats, sources: Ints, targets: Ints, out: Floats) -> None:
    """out[:, targets] = built[sources].T"""
    for i in range(len(out)):
        target = out[i]
        for j in range(len(sources)):
            target[targets[j]] = built[sources[j], i]
