"""`info` under weights and counts."""

import numpy as np
import pytest
from samples import numbers, read_table, reference_cohort, share, write_hdf5

from mpisurv.data.baseline_table import Levels
from mpisurv.numerics.quantiles import Ordered, weighted_quantiles

ROWS = reference_cohort("pbc")


def pbc_file(path, rows=ROWS, **vectors):
    """x1 is 1 for men, x2 is bilirubin, and x3 has missing cells."""
    x = np.c_[rows.sex == "m", rows.bili, rows.chol]
    return write_hdf5(path, x, rows.time, rows.death, entry=rows.time // 3, **vectors)


def test_counts_give_the_table_of_the_repeated_rows(one_or_three, tmp_path):
    count = np.arange(len(ROWS)) % 3 + 1
    counted = pbc_file(tmp_path / "counted.h5", count=count)
    repeated = pbc_file(tmp_path / "repeated.h5", ROWS.loc[ROWS.index.repeat(count)])
    found, expected = (
        one_or_three.json("info", path, "--by", "x1", "-o", tmp_path / path.stem) for path in (counted, repeated)
    )
    for key in ("means", "follow_up"):
        assert found[key] == pytest.approx(expected[key])
    found, expected = (read_table(tmp_path / name / "baseline_table.csv") for name in ("counted", "repeated"))
    assert list(found) == list(expected)
    for name in list(expected)[4:]:
        assert numbers(found[name]) == pytest.approx(numbers(expected[name]), nan_ok=True), name


def test_weighted_statistics_are_those_of_r_beside_the_rows_seen(one_or_three, tmp_path):
    """From svymean, svyvar and svyquantile(qrule = "school") of the survey package."""
    found = one_or_three.json("info", pbc_file(tmp_path / "d.h5", weight=ROWS.w / 1000), "--by", "x1")
    means, sds = [3.35365723438334, 2.8907834101382], [4.6300774783803, 2.429320878204]
    quartiles = [[0.8, 1.3, 3.6], [1.3, 2, 3.5]]
    for group, mean, sd, three in zip(found["groups"], means, sds, quartiles, strict=True):
        shown = [group["covariates"]["x2"][key] for key in ("mean", "sd", "lower_quartile", "median", "upper_quartile")]
        assert shown == pytest.approx([mean, sd, *three])
    men = found["groups"][1]
    assert (men["rows"], men["events"], men["event_share"]) == (44, 24, pytest.approx(0.5760368663594))
    assert found["standardised_differences"]["x2"] == pytest.approx(-np.diff(means)[0] / np.mean(np.square(sds)) ** 0.5)
    known = ROWS.dropna(subset="chol")
    assert found["means"]["x3"] == pytest.approx(np.average(known.chol, weights=known.w))
    assert list(found["roles"]) == ["weights"]


def quartiles_under_equal_weights(comm):
    return weighted_quantiles([Ordered.of(*share(comm, np.arange(20.0), np.full(20, 0.1)))], [0.25, 0.5, 0.72], comm)


def test_a_quantile_that_falls_between_two_values_is_midway(one_or_three):
    assert one_or_three.run(quartiles_under_equal_weights)[0].tolist() == [[4.5, 9.5, 14]]


def test_the_difference_in_levels_is_the_mahalanobis_distance():
    shares = np.array([[0.2, 0.3, 0.5, 0], [0.4, 0.5, 0.1, 0]])
    covariance = sum(np.diag(p) - np.outer(p, p) for p in shares[:, :2]) / 2
    gap = shares[0, :2] - shares[1, :2]
    with np.errstate(invalid="ignore"):
        found = Levels(list("abcd"), np.zeros((4, 2)), shares.T, np.zeros(2)).difference(0, 1)
    assert found**2 == pytest.approx(gap @ np.linalg.solve(covariance, gap))
