"""Following the quotes of delimited text, so that it can be cut between rows."""

from mpisurv.arrays import Array
from mpisurv.kernels.compile import BOOL, BYTES, INT, kernel

QUOTE, SPACE, NEWLINE, RETURN = b'" \n\r'
FRESH, PADDED, PLAIN, QUOTED, CLOSED = range(5)  # what has been seen of a cell


@kernel(BYTES, INT, INT, BOOL)
def follow_quotes(text: Array, separator: int, width: int, quoted: bool) -> tuple[int, bool, bool, bool]:
    """From the start of a line, which may be within a `quoted` cell. A quote opens a cell only at its start.

    Returns where the last whole row ends; whether the text ends within quotes; whether spaces come before an opening
    quote; and whether it stopped at a misplaced one. That is a closing quote with more of the cell after it, or one
    whose cell has taken in whole rows of this `width`. With 3 columns, a stray quote and another two lines below it
    hold 2 line breaks and 2 x (3 - 1) separators between them.
    """
    state = QUOTED if quoted else FRESH
    end = breaks = separators = 0
    padded = False
    for at in range(len(text)):
        byte = text[at]
        if state == QUOTED:
            separators += byte == separator
            breaks += byte == NEWLINE
            if byte == QUOTE:
                state = CLOSED
        elif byte == QUOTE:
            padded |= state == PADDED
            if state != PLAIN:  # after CLOSED, two quotes stand for one
                state = QUOTED
        elif byte in (separator, NEWLINE, RETURN):
            if separators == breaks * (width - 1) > 0:
                return end, False, padded, True
            state = FRESH
            breaks = separators = 0
            end = end if byte == separator else at + 1
        elif byte != SPACE and state == CLOSED:
            return end, False, padded, True
        elif state != CLOSED:
            state = PADDED if byte == SPACE and state != PLAIN else PLAIN
    return end, state == QUOTED, padded, False
