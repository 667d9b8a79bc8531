"""What is reported of a map: a volume's peaks, views and files, and which slice was used."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from samples import numbers, read_table, write_table
from scans import save

from mpisurv import load
from mpisurv.design.image_options import ImageOptions, Preparation
from mpisurv.design.images import ImageLayout
from mpisurv.design.options import TableOptions
from mpisurv.parallel.comm import SERIAL
from mpisurv.report.images import slice_note
from mpisurv.report.trace import trace_report
from mpisurv.settings import TraceSettings
from mpisurv.tables.loading import open_data
from mpisurv.trace.peaks import extrema, peaks
from mpisurv.trace.regression import trace

SHAPE = (6, 5, 4)
AFFINE = np.array([[8.0, 0, 0, -20], [0, 10, 0, -30], [0, 0, 12, -10], [0, 0, 0, 1]])
VOXEL, PLACE = (1, 3, 1), (-12, 0, 2)  # of the effect: left, anterior and inferior of the centre
IDS = [f"s{number}" for number in range(48)]
VOLUMES = np.random.default_rng(0).normal(5, 0.2, (48, *SHAPE))
VOLUMES[:, *VOXEL] += np.random.default_rng(1).standard_normal(48)
QUICK = ("--id", "id", "--lambda", 0.3, "--folds", 2)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_table(folder / "t.csv", id=IDS, time=np.exp(VOLUMES[:, *VOXEL]), event=[1] * 48, site=list("AB") * 24)
    for facing in ("RAS", "LAS", "SLP"):
        save(folder / facing, VOLUMES, IDS, AFFINE, ".nii", facing)
    np.savez(folder / "stack.npz", id=IDS, volumes=VOLUMES)
    return folder


def fitted(cohort, source, steps=Preparation(), **settings):
    images = ImageOptions(str(cohort / source), preparation=steps)
    table = TableOptions(id="id", exclude=("site",))
    with open_data([cohort / "t.csv"], table, SERIAL, uses=["image"], images=images) as rows:
        return trace(rows, TraceSettings(**{"strength": 0.3, "folds": 2} | settings))


def bluest_place(drawing, axes):
    """Where the rendered pixels are most like the colour of the strongest effect, as shares of the view."""
    pixels = np.asarray(drawing.canvas.buffer_rgba())[::-1, :, :3].astype(int)
    (left, bottom), (right, top) = axes.get_window_extent().get_points().astype(int)
    view = pixels[bottom:top, left:right]
    blueness = view[..., 2] - view[..., 0]
    up, across = np.nonzero(blueness > 0.9 * blueness.max())
    return across.mean() / view.shape[1], up.mean() / view.shape[0]


def rendered(drawing):
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    FigureCanvasAgg(drawing).draw()
    return drawing


def test_extrema_are_strong_and_local_and_come_strongest_first():
    theta = np.zeros((7, 7, 7))
    theta[1, 1, 1], theta[2, 2, 2] = 6, 5  # a peak and its shoulder
    theta[1, 1, 0] = -9  # beside it, with the other sign
    theta[5, 5, 4:6] = 4  # a plateau
    theta[5, 1, 1] = 2.9  # under a third
    assert extrema(theta) == [(1, 1, 0), (1, 1, 1), (5, 5, 4)]
    assert extrema(0 * theta) == []
    assert len(extrema(np.random.default_rng(0).standard_normal((12, 12, 12)))) == 10


def test_a_fold_agrees_if_it_is_strong_nearby_with_the_same_sign():
    theta, folds = np.zeros((5, 5, 5)), np.zeros((6, 5, 5, 5))
    theta[0, 2, 2] = -1
    folds[0, 0, 2, 2] = -0.01
    folds[1, 1, 3, 1] = -2  # a corner away
    folds[2, 2, 2, 2] = -1  # too far
    folds[3, 0, 2, 2] = 1
    folds[4, 0, 2, 2], folds[4, 4, 4, 4] = -1, 4  # too weak in its own map
    [peak] = peaks(theta, folds, ImageLayout((5, 5, 5), source_shape=(10, 5, 15)))
    assert (peak.folds_agreeing, peak.source_voxel, peak.millimetres, peak.side) == (2, (0.5, 2, 7), None, None)


@pytest.mark.parametrize(
    ("origin", "space", "sides"),
    [(-4, 2, ["left", "midline", "right"]), (0, 2, [None] * 3), (2, 4, ["right"] * 3), (-4, 0, [None] * 3)],
)
def test_a_side_is_claimed_only_if_x_is_measured_from_the_midline(origin, space, sides):
    affine = np.diag([2.0, 2, 2, 1])
    affine[0, 3] = origin
    theta = np.zeros((5, 2, 2))
    theta[::2, 0, 0] = 1
    layout = ImageLayout(theta.shape, source_shape=theta.shape, affine=tuple(affine.ravel()), space=space)
    assert [peak.side for peak in peaks(theta, theta[None], layout)] == sides


@pytest.mark.parametrize("facing", ["RAS", "LAS", "SLP"])
def test_a_left_sided_effect_is_on_the_left_however_the_files_face(cohort, tmp_path, facing):
    report = trace_report(fitted(cohort, facing))
    first = report.document["peaks"][0]
    assert ([first[name] for name in "xyz"], first["side"], first["folds_agreeing"]) == (list(PLACE), "left", 2)

    report.files["theta.nii.gz"](tmp_path / "theta.nii.gz")
    written = nibabel.load(tmp_path / "theta.nii.gz")
    strongest = np.unravel_index(written.get_fdata().argmax(), written.shape)
    assert nibabel.affines.apply_affine(written.affine, strongest) == pytest.approx(PLACE)
    assert strongest == (first["i"], first["j"], first["k"])

    drawing = rendered(report.figures["peaks.png"]())
    x, y, z = (np.array(VOXEL) + 0.5) / SHAPE
    views = {"Sagittal, x = -12 mm": (y, z), "Coronal, y = 0 mm": (x, z), "Axial, z = 2 mm": (x, y)}
    for axes, (title, place) in zip(drawing.axes, views.items(), strict=False):
        assert (axes.get_title(), bluest_place(drawing, axes)) == (title, pytest.approx(place, abs=0.03))
    marks = {text.get_text(): text.get_position() for text in drawing.axes[1].texts}
    assert (marks["L"][0] < marks["R"][0], marks["I"][1] < marks["S"][1]) == (True, True)


@pytest.mark.parametrize(("facing", "index"), [("RAS", "3"), ("SLP", "1")])
def test_a_slice_is_drawn_with_the_left_on_the_left_and_is_named(cohort, facing, index):
    report = trace_report(fitted(cohort, facing, Preparation(axis="coronal", slice=index)))
    assert "VERDICT: the coronal slice at y = 0 mm improves" in report.text
    drawing = rendered(report.figures["heat_map.png"]())
    assert bluest_place(drawing, drawing.axes[0]) == pytest.approx((1.5 / 6, 1.5 / 4), abs=0.03)
    assert "Only the coronal slice at y = 0 mm is used" in drawing.get_suptitle()


def test_a_stack_has_indices_and_no_side(cohort):
    report = trace_report(fitted(cohort, "stack.npz", penalty="ridge"))
    first = report.document["peaks"][0]
    assert ((first["i"], first["j"], first["k"]), first["side"], np.isnan(first["x"])) == (VOXEL, None, True)
    assert ("theta.npy" in report.files, "theta.nii.gz" in report.files) == (True, False)
    assert (report.document["lambda"], "rank" in report.document, " mm" in report.text) == (0.3, False, False)
    view = report.figures["peaks.png"]().axes[0]
    assert (view.get_title(), [text.get_text() for text in view.texts]) == ("Index 1 of axis 0", ["Peak 1"])


def test_files_with_no_orientation_give_a_map_with_none(cohort, tmp_path):
    result = fitted(cohort, "RAS")
    model = result.fit.model
    model = replace(model, schema=replace(model.schema, image=replace(model.schema.image, space=0)))
    report = trace_report(replace(result, fit=replace(result.fit, model=model)))
    report.files["theta.nii.gz"](tmp_path / "theta.nii.gz")
    header = nibabel.load(tmp_path / "theta.nii.gz").header
    assert (header["sform_code"], header["qform_code"], header.get_zooms()) == (0, 0, (8, 10, 12))
    assert "left" not in report.text


def test_a_map_that_is_not_confirmed_says_so_everywhere(cohort):
    zero = fitted(cohort, "RAS", strength=1e3)
    assert trace_report(zero).document["peaks"] == []
    assert "The map is zero" in trace_report(zero).figures["peaks.png"]().get_suptitle()
    report = trace_report(replace(zero, theta=VOLUMES[0] - 5, wild="Subject 'a' spikes."))
    assert "confirm.\nSubject 'a' spikes.\n" in report.text
    assert "Peaks of the map (not confirmed by held-out subjects: do not interpret)" in report.text
    assert "do not interpret" in report.figures["peaks.png"]().get_suptitle()
    titles = [axes.get_title() for axes in report.figures["cross_validation.png"]().axes]
    assert titles == ["Unfolded along axis 0 (x)", "Unfolded along axis 1 (y)", "Unfolded along axis 2 (z)"]


@pytest.mark.undrawn
def test_the_results_of_a_volume_replace_those_of_a_slice_and_back(one_or_three, cohort, tmp_path):
    out = tmp_path / "fit"
    sliced = ("trace", cohort / "t.csv", "--images", cohort / "RAS", "--slice", 3, *QUICK, "-o", out, "--force")
    one_or_three.json(*sliced)
    images = ("--id", "id", "--images", cohort / "LAS")
    converted = one_or_three.cli("convert", cohort / "t.csv", tmp_path / "sites", *images, "--site", "site")
    assert "Volumes: 6 x 5 x 4 voxels of 8 x 10 x 12 mm." in converted.out
    found = one_or_three.json("trace", tmp_path / "sites", *QUICK[2:], "-o", out, "--force")
    assert (found["lambda"], len(found["rank"]), "theta" in found, "slice" in found) == ([0.3] * 3, 3, False, False)
    assert np.mean([found["site_intercepts"][site] for site in "AB"]) == pytest.approx(
        found["coefficients"]["intercept"]
    )
    assert set(read_table(out / "cross_validation.csv")["axis"]) == {"0", "1", "2"}
    assert numbers(read_table(out / "peaks.csv")["effect"]).tolist() == [peak["effect"] for peak in found["peaks"]]
    assert not (out / "theta.csv").exists()
    one_or_three.json(*sliced)
    assert not (out / "peaks.csv").exists()


@pytest.mark.undrawn
def test_every_result_says_which_slice(serial, cohort, tmp_path):
    data, model = tmp_path / "d.h5", tmp_path / "fit"
    images = ("--id", "id", "--images", cohort / "SLP", "--slice-axis", "axial", "--slice", 3)
    commands = [
        ("convert", cohort / "t.csv", data, *images, "--force"),
        ("info", data),
        ("trace", data, "--lambda", 1e3, "--folds", 2, "-o", model, "--force"),
        ("predict", model, data, "-o", tmp_path / "p.csv", "--force"),
        ("score", model, data),
        ("compare", data, "--methods", "bj", "--folds", 2),
    ]
    texts = {}
    for command in commands:
        assert serial.json(*command)["slice"]["millimetres"] == 26, command
        texts[command[0]] = " ".join(serial.cli(*command).out.split())
    for text in [*texts.values(), load(model).summary().text]:
        assert "the axial slice at z = 26 mm" in text
        assert "The other slices were not examined." in text
    assert "VERDICT: the axial slice at z = 26 mm adds nothing" in texts["trace"]
    assert ("whole volumes" in texts["trace"], "images add nothing" in texts["trace"]) == (True, False)


def test_a_slice_of_unknown_place_is_named_by_its_index():
    def note(which, depth=9):
        return slice_note(ImageLayout((4, 5), Preparation(axis="2", slice=which), (4, 5, depth), place=7))

    assert note("7").startswith("Only the slice across axis 2 at index 7 is used.")
    assert note("each-brightest").startswith("Only each subject's brightest slice across axis 2 (median index 7)")
    assert note("0", depth=1) == slice_note(ImageLayout((4, 5))) == slice_note(None) == ""
