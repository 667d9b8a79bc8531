"""Anderson acceleration of the iteration point <- point + step(point)."""

from collections import deque

import numpy as np

from mpisurv.arrays import Floats


class Anderson:
    """Proposes each next point from the last few. Rotating the coordinates rotates the proposals."""

    def __init__(self, longest_move: float, memory: int = 5) -> None:
        self._longest_move = longest_move
        self._points: deque[Floats] = deque(maxlen=memory + 1)
        self._steps: deque[Floats] = deque(maxlen=memory + 1)

    def next_point(self, point: Floats, step: Floats) -> Floats:
        self._points.append(point)
        self._steps.append(step)
        point_changes = np.diff(np.array(self._points), axis=0).T
        step_changes = np.diff(np.array(self._steps), axis=0).T
        mixture = np.linalg.lstsq(step_changes, step, rcond=1e-6)[0]
        move = step - (point_changes + step_changes) @ mixture
        return point + move * (self._longest_move / max(float(np.linalg.norm(move)), self._longest_move))
