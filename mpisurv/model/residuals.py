"""What a fit's residuals show."""

from dataclasses import dataclass

from mpisurv.arrays import Floats


@dataclass(frozen=True)
class Influence:
    """How far one row pulls the slope that it pulls most."""

    row: str
    term: str  # the column
    dfbeta: float
    in_standard_errors: float


@dataclass(frozen=True)
class Drift:
    """One term's scaled Schoenfeld residuals, which estimate its log hazard ratios at each time."""

    term: str
    columns: list[str]  # c of them. Empty if the term is taken whole: its one value then multiplies its fitted effect.
    fitted: Floats  # (c,)
    means: Floats  # (periods, c), as are the next two
    smoothed: Floats
    errors: Floats  # of the smoothed values


@dataclass(frozen=True)
class Drifts:
    """Follow-up is cut into periods of about as many events each."""

    ends: Floats  # (periods,): the time of each one's last event
    shares: Floats  # (periods,): of the events' weight
    terms: list[Drift]
