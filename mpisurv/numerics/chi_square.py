"""Chi-square tests."""

from dataclasses import dataclass

from scipy.special import chdtrc


@dataclass(frozen=True)
class ChiSquare:
    statistic: float
    df: int

    @property
    def p(self) -> float:
        return float(chdtrc(self.df, max(self.statistic, 0))) if self.df else 1.0

    def to_dict(self) -> dict[str, float]:
        return {"statistic": self.statistic, "df": self.df, "p": self.p}
