"""Folders and patterns."""

import numpy as np
import pytest
from samples import write_table
from scans import save

LABELS = ["01", "02", "1", "12"]
VOLUMES = np.arange(4.0)[:, None, None, None] * np.ones((2, 2, 2))


def table_of(folder, ids):
    return write_table(folder / "subjects.csv", id=ids, time=range(1, len(ids) + 1), event=[1] * len(ids))


@pytest.mark.parametrize(
    ("name", "source", "prefix"),
    [
        ("sub-#/anat/sub-#_T1w", "", "sub-"),
        ("sub-#/ses-a/anat/sub-#_ses-a_T1w", "", ""),
        ("sub-#_T1w", "", "sub-"),
        ("sub-#/anat/sub-#_T1w", "sub-*/anat/*", ""),
        ("deep/sub-#/anat/sub-#_T1w", "**/*_T1w.nii.gz", "sub-"),
        ("sub-#/anat/sub-#_T1w", "sub-{id}/*/sub-{id}_*.nii.gz", "sub-"),
        ("site/#", "**", ""),
        ("x/y/p#_2020", "**/p{id}*", ""),
        ("2020_#", "*_{id}", ""),
    ],
)
def test_each_subject_gets_its_own_file(converted, tmp_path, name, source, prefix):
    names = [name.replace("#", label) for label in LABELS]
    folder = save(tmp_path / "sub-0 [study]", VOLUMES, names)
    (folder / f"{names[0]}.json").write_text("{}")
    table = table_of(tmp_path, [prefix + label for label in LABELS[::-1]])
    assert np.array_equal(converted(folder / source, table=table), VOLUMES[::-1])


def test_several_files_of_a_subject_are_listed_with_a_pattern_that_works(converted, refused, tmp_path):
    for kind, volumes in (("T1w", VOLUMES), ("T2w", -VOLUMES)):
        bids = save(tmp_path / "bids", volumes, [f"sub-{label}/anat/sub-{label}_{kind}" for label in LABELS])
    table = table_of(tmp_path, [f"sub-{label}" for label in LABELS])
    refusal = refused(bids, table=table)
    assert "'sub-01/anat/sub-01_T1w.nii.gz', 'sub-01/anat/sub-01_T2w.nii.gz'" in refusal
    pattern = refusal.split("'")[-2]
    assert np.array_equal(converted(pattern, table=table), VOLUMES)
    assert "more than one row for '01', 'sub-01'" in refused(pattern, table=table_of(tmp_path, ["01", "sub-01"]))
    for name in ("sub-01/anat/sub-01_T1w", "sub-02/anat/sub-02_T2w"):
        (bids / f"{name}.nii.gz").unlink()
    assert "different kinds" in refused(bids, table=table_of(tmp_path, ["01", "02"]))
    assert "matches no file" in refused(bids / "*.json")
