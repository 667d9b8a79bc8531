"""The formats of figures, their fonts, and the forest plot."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from samples import B, simulated, write_table

from mpisurv import CoxRegression, FitWarning, KaplanMeier
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.job.output import Output
from mpisurv.methods import COX
from mpisurv.parallel.comm import SERIAL
from mpisurv.report import fonts, layout
from mpisurv.report.figures import figure, label_rows, to_png, to_vector
from mpisurv.report.forest import draw_coefficients
from mpisurv.report.numbers import ratio
from mpisurv.report.report import Report
from mpisurv.tables.loading import open_data

Y = {"time": B["time"], "event": B["event"]}
UNKNOWN = "\U0003fff0"  # unassigned, so that no font on any machine has it


def labelled(*labels):
    with figure("Title", height=1, width=2) as (drawing, axes):
        label_rows(axes, list(labels))
    return drawing


def texts(drawing):
    return [text.get_text() for text in fonts.labels(drawing)]


def names(folder):
    return {path.name for path in folder.iterdir()} - {"report.html", "summary.json"}


# Formats.


def test_a_command_writes_the_format_and_warns_everywhere(serial, tmp_path):
    table = write_table(tmp_path / "t.csv", **Y, group=[UNKNOWN, "<b> $x$"] * 4)
    out = tmp_path / "out"
    result = serial.cli("km", table, "--by", "group", "-o", out, "--figures", "svg")
    assert names(out) == {"kaplan_meier.csv", "kaplan_meier.svg"}
    assert "<b> $x$ (n = 4)" in ElementTree.parse(out / "kaplan_meier.svg").getroot().itertext()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "(kaplan_meier.svg)" in page
    assert "data:image/png" in page
    for place in (result.out, result.err, page, (out / "summary.json").read_text()):
        assert place.count("No installed font") == 1


def test_a_format_needs_a_folder(serial, tmp_path):
    table = write_table(tmp_path / "t.csv", **B)
    assert "--figures svg needs -o" in serial.refusal("cox", table, "--figures", "svg")
    assert "one of 'png', 'svg', 'pdf'" in serial.refusal("compare", table, "--figures", "eps", "-o", tmp_path / "out")
    assert serial.cli("info", table, "--figures", "svg", "-o", tmp_path / "out").status == 2
    model = CoxRegression().fit({"x": B["x"]}, Y)
    with pytest.raises(InputError, match="holds no figures"):
        model.save(tmp_path / "m.h5", figures="pdf")
    with pytest.raises(InputError, match="`figures` must be one of"):
        model.save(tmp_path / "out", figures="eps")


@pytest.mark.parametrize("kind", ["svg", "pdf"])
def test_files_are_reproducible(kind):
    content = to_vector(labelled("a\x1b"), kind)
    assert content == to_vector(labelled("a\x1b"), kind)
    assert b"CreationDate" not in content
    assert b"dc:date" not in content
    if kind == "svg":
        assert "a\\x1b" in ElementTree.fromstring(content).itertext()
    else:
        assert b"/FontFile2" in content
        assert b"/Type3" not in content


def test_a_dense_band_does_not_bloat_the_file():
    x = np.linspace(0, 1, 20_000)
    with figure("Title", height=1, width=2) as (drawing, axes):
        axes.fill_between(x, x, x + 0.1, step="post")
        axes.step(x, x)
    assert len(to_vector(drawing, "svg")) < 100_000
    assert not axes.lines[0].get_rasterized()


def write(folder, figure_format, *keys, kind="fit", force=True):
    report = Report([layout.line("Title")], {}, figures=dict.fromkeys(keys, labelled))
    with Output.results(kind, folder, force, figure_format).staged() as draft:
        report.write(draft, {}, figure_format)


def test_force_removes_our_stale_figures_and_none_of_the_users(tmp_path):
    write(tmp_path, "png", "coefficients.png", "weights.png")
    (tmp_path / "coefficients.pdf").write_text("converted")
    write(tmp_path, "svg", "coefficients.png", "weights.png")
    assert names(tmp_path) == {"coefficients.pdf", "coefficients.svg", "weights.svg"}

    (tmp_path / "coefficients.png").write_text("converted")
    (tmp_path / "weights.svg").write_text("edited")
    write(tmp_path, "svg")
    assert names(tmp_path) == {"coefficients.pdf", "coefficients.png", "weights.svg"}


def test_with_no_record_force_removes_only_what_such_a_run_could_have_written(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    for name in ("weights.png", "effects.png", "interactions.png", "schoenfeld.png"):
        (tmp_path / name).touch()
    write(tmp_path, "png")
    assert names(tmp_path) == {"effects.png", "interactions.png", "schoenfeld.png"}


def test_a_study_removes_its_own_figures_too(tmp_path):
    write(tmp_path, "png", "figure-a.png", kind="study")
    (tmp_path / "figure-b.png").write_text("mine")
    write(tmp_path, "svg", "figure-a.png", kind="study")
    assert names(tmp_path) == {"figure-a.svg", "figure-b.png"}


def test_a_folder_with_no_record_had_only_png(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"method": "cox"}))
    (tmp_path / "weights.png").write_text("earlier")
    (tmp_path / "weights.pdf").write_text("mine")
    write(tmp_path, "svg")
    assert names(tmp_path) == {"weights.pdf"}


def test_nothing_is_overwritten_without_force(tmp_path):
    (tmp_path / "coefficients.pdf").write_text("mine")
    with pytest.raises(InputError, match=r"coefficients\.pdf already exists"):
        write(tmp_path, "pdf", "coefficients.png", force=False)
    write(tmp_path, "png", "coefficients.png", force=False)
    assert (tmp_path / "coefficients.pdf").read_text() == "mine"


# Fonts.


def make_font(path, character, truetype):
    pen = TTGlyphPen(None) if truetype else T2CharStringPen(600, None)
    pen.moveTo((0, 0))
    pen.lineTo((300, 600))
    pen.lineTo((600, 0))
    pen.closePath()
    glyphs = [".notdef", "wedge"]
    font = FontBuilder(1000, isTTF=truetype)
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap({ord(character): "wedge"})
    if truetype:
        font.setupGlyf(dict.fromkeys(glyphs, pen.glyph()))
    else:
        font.setupCFF(path.stem, {}, dict.fromkeys(glyphs, pen.getCharString()), {})
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    font.setupOS2()
    font.setupPost()
    font.save(path)


@pytest.mark.parametrize("truetype", [True, False])
def test_a_font_installed_after_the_cache_is_found(tmp_path, monkeypatch, truetype):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(path) for path in tmp_path.iterdir()])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    (tmp_path / "damaged.ttf").write_text("no font")
    assert fonts.flaws(labelled(UNKNOWN)).boxed == {UNKNOWN}

    make_font(tmp_path / f"Wedge{truetype}.otf", UNKNOWN, truetype)
    drawing = labelled(UNKNOWN)
    with warnings.catch_warnings(action="error"):  # matplotlib's own word that no glyph is missing
        drawing.draw_without_rendering()
    assert fonts.flaws(drawing).warnings == []
    assert (b"/Type3" not in to_vector(drawing, "pdf")) == truetype


def test_no_font_is_searched_for_when_the_default_will_do(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", None)
    assert fonts.flaws(labelled("age", "Größe", "Возраст", "β ≥ 1")).warnings == []


def test_scripts_that_an_old_matplotlib_cannot_shape(monkeypatch):
    shaped = {"גיל", "العمر", "आयु", "ที่"}
    drawing = labelled(*shaped, "年齢", "나이", "e\u0301")
    monkeypatch.setattr(fonts, "can_shape", lambda: True)
    assert not fonts.flaws(drawing).unshaped
    monkeypatch.setattr(fonts, "can_shape", lambda: False)
    assert fonts.flaws(drawing).unshaped == shaped
    [warning] = fonts.flaws(drawing).warnings
    assert "matplotlib 3.11" in warning


def test_python_warns_once_of_boxes(tmp_path):
    curves = KaplanMeier(by="g").fit({"g": [UNKNOWN, "a"] * 4}, Y)
    model = CoxRegression().fit({"x": B["x"]}, Y)
    calls = (curves.plot, lambda: curves.save(tmp_path), lambda: model.plot_survival({"x": [0]}, [UNKNOWN]))
    for call in calls:
        with pytest.warns(FitWarning, match="No installed font") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_a_warning_about_figures_joins_the_others(tmp_path):
    blocks = [layout.line("Title"), layout.warning_list(["Look."])]
    figures = dict.fromkeys(["a.png", "b.png"], lambda: labelled(UNKNOWN))
    written = Report(blocks, {}, ["Look."], figures=figures).write(tmp_path, {})
    assert len(written.warnings) == 2
    assert written.text.count("Warnings") == 1


def test_wide_characters_keep_a_table_aligned():
    table = layout.table(["Term", "p"], [["年齢", "1"], ["e\u0301", "2"]])
    assert table.text.splitlines() == ["  Term  p", "  年齢  1", "  e\u0301     2"]


# The forest plot.


def cox(columns=2, formula=(), **settings):
    x, time, event = simulated(200, [0.5] * columns)
    X = {f"x{at}": 10 * x[:, at] for at in range(columns)} | {"sex": ["f", "m"] * 100, "arm": list("abca") * 50}
    X["sex"] = X["sex"][:77] + X["sex"][:123]  # so that it does not follow from the arm
    with TemporaryDirectory() as folder:
        table = write_table(Path(folder, "t.csv"), time=time, event=event, **X)
        with open_data([table], TableOptions(formula=formula), SERIAL) as rows:
            return COX(**settings).fit(rows)


def printed(value, error):
    return f"{ratio(value)} ({ratio(value - 1.959964 * error)} to {ratio(value + 1.959964 * error)})"


def test_the_forest_plot_prints_the_ratios_of_the_table():
    fit = cox()
    drawing = draw_coefficients(fit)
    numbers = {printed(value, fit.standard_errors[name]) for name, value in fit.model.coefficients.items()}
    assert numbers | {"x0", "sex: m vs f", "arm", "a", "b", "c", "1 (baseline)"} <= set(texts(drawing))
    assert drawing.axes[0].lines[-1].get_xdata() == pytest.approx(fit.model.slopes)


def test_an_average_has_the_interval_of_its_largest_model():
    fit = cox(average=True)
    largest = printed(fit.model.estimates["x0"], fit.model.errors["x0"])
    expected = {ratio(fit.model.coefficients["x0"]), largest, "Largest model\n(95% interval)"}
    assert expected <= set(texts(draw_coefficients(fit)))


def test_only_the_strongest_of_many_are_drawn():
    fit = cox(40)
    drawing = draw_coefficients(replace(fit, deviations=np.where(np.arange(43) < 3, 0, fit.deviations)))
    assert "the 40 strongest of 43" in drawing.get_suptitle()
    assert {"x0", "x1", "x2", "x3"} & set(texts(drawing)) == {"x3"}


def test_wild_estimates_do_not_flatten_the_rest():
    fit = cox()
    fit.remarks.details["unbounded"] = ["x0"]
    model = replace(fit.model, slopes=np.array([5.0, -300.0, 0.0, np.nan, 0.3]), converged=False)
    covariance = fit.model.covariance + np.diag([np.inf, 0, np.nan, 0, 0])
    drawing = draw_coefficients(replace(fit, model=replace(model, covariance=covariance)))
    assert to_png(drawing)
    assert "NOT CONVERGED" in drawing.get_suptitle()
    assert {"unbounded", "1 (not selected)"} <= set(texts(drawing))
    assert np.abs(drawing.axes[0].get_xlim()).max() < 1


def test_curves_are_left_to_their_own_figure():
    drawing = draw_coefficients(cox(formula=("ns(x0, 2) + x1*sex",)))
    assert {"ns(x0, 2)[1]", "curved: see effects", "x1†", "x1:sex[m]"} - set(texts(drawing)) == {"ns(x0, 2)[1]"}
    assert "figure of effects" in drawing.get_label()
    assert "figure of effects" in draw_coefficients(cox(formula=("ns(x0, 2)",))).get_label()


def test_a_forest_plot_of_no_covariates():
    assert "There are no covariates." in texts(draw_coefficients(cox(formula=("1",))))
