"""report.html, a notebook's fragment, and users' names in pages, figures and CSV files."""

import base64
import csv
import json
import re
import shlex
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex
from samples import FLCHAIN, FLCHAIN_OUTCOME, fit, read_table, simulated, write_table

from mpisurv.report import layout
from mpisurv.report.figures import BLUE
from mpisurv.report.fit import fit_report
from mpisurv.report.formats import write_csv
from mpisurv.report.report import Report

# Nothing here can run or fetch anything.
TAGS = "html head meta title style body main footer div h1 h2 p ul li table thead tbody tr th td figure img figcaption"
ATTRIBUTES = "lang charset name content http-equiv class src alt"


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""
    inside: list = field(default_factory=list)  # at any depth, in order

    def all(self, *tags):
        return [element for element in self.inside if element.tag in tags]

    def texts(self, *tags):
        return [element.text for element in self.all(*tags)]

    def tables(self):
        return [[row.texts("th", "td") for row in table.all("tr")] for table in self.all("table")]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        assert tag in TAGS.split()
        assert set(element.attributes) <= set(ATTRIBUTES.split())
        for parent in self.open:
            parent.inside.append(element)
        self.open += [element] * (tag not in ("meta", "img"))

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        for element in self.open:
            element.text += data


def parsed(html):
    parser = Parser()
    parser.feed(html)
    [root] = parser.open
    assert not re.search(r"url\(|@import", "".join(root.texts("style")))
    return root


def page_of(job, *arguments, status=0):
    """A command's page, after checking that it holds the folder's figures and all that the terminal showed."""
    result, folder = job.cli(*arguments), Path(arguments[-1])
    assert result.status == status, result.err
    page = parsed((folder / "report.html").read_text(encoding="utf-8"))
    embedded = [image.attributes["src"].removeprefix("data:image/png;base64,") for image in page.all("img")]
    assert sorted(map(base64.b64decode, embedded)) == sorted(path.read_bytes() for path in folder.glob("*.png"))
    assert all(re.fullmatch(r"Chart: .+ Across: .+", image.attributes["alt"]) for image in page.all("img"))
    said = " ".join(page.all("main")[0].texts("h1", "h2", "p", "li", "th", "td"))
    shown = result.out.partition("Results are in")[0]
    assert set(shown.split()) - {"-"} <= set(said.split())
    assert page.texts("title") == page.texts("h1") == [shown.splitlines()[0]]
    return page


def test_the_page_of_a_fit(on, tmp_path):
    arguments = ["cox", FLCHAIN, *FLCHAIN_OUTCOME, "--covariates", "age,sex,creatinine", "--drop-missing"]
    page = page_of(on[2], *arguments, "-o", tmp_path)
    summary, written = json.loads((tmp_path / "summary.json").read_text()), read_table(tmp_path / "coefficients.csv")
    assert page.texts("p")[:2] == [
        "6,524 rows, 1,962 events (69.9% censored), on 2 ranks.",
        "Left out: 1,350 rows (1,350 missing creatinine).",
    ]
    assert page.texts("h2")[:2] == ["Warnings", "Estimates"]
    assert page.all("ul")[0].texts("li") == summary["warnings"]
    (header, *estimates), *_, provenance = page.tables()
    assert [row[0] for row in estimates] == ["age", "sex[M]", "creatinine"]
    ratios = [float(row[header.index("Hazard ratio")]) for row in estimates]
    assert ratios == pytest.approx(list(map(float, written["hazard_ratio"])), abs=5e-4)
    assert shlex.split(dict(provenance)["Command"])[1:-2] == list(map(str, arguments))
    assert dict(provenance)["Input"].startswith(f"{FLCHAIN} ({FLCHAIN.stat().st_size:,} bytes")


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("compare {pbc} --covariates age,bili --methods cox,aft --folds 2", 2),
        ("score tests/stored/model-1.h5 tests/stored/data-1.h5", 0),
        ("reproduce pbc --replications 1", 2),
    ],
)
def test_other_results_have_a_page(serial, pbc, tmp_path, monkeypatch, command, figures):
    monkeypatch.chdir(Path(__file__).parents[2])
    page = page_of(serial, *[word.format(pbc=pbc) for word in command.split()], "-o", tmp_path)
    assert (len(page.all("img")), "Figures" in page.texts("h2")) == (figures, bool(figures))


def test_a_fit_that_did_not_converge_says_so_first(on, tmp_path):
    table = write_table(tmp_path / "t.csv", time=[1, 2, 3, 4], event=[1] * 4, x=[1, 1, 0, 0])
    page = page_of(on[2], "cox", table, "-o", tmp_path / "out", status=3)
    assert page.texts("p")[2].startswith("NOT CONVERGED")  # after the counts and the event
    assert "'x' is unbounded" in page.all("li", "table")[0].text


def test_a_page_of_the_users_own_is_not_replaced_unasked(serial, pbc, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "report.html already exists" in serial.refusal("km", pbc, "-o", tmp_path)


def test_names_stay_text(serial, tmp_path):
    column, levels = '=<b title="x">&amp;', ["+1 </td><td>", r"@$\frac$ 年齢"]
    x, time, event = simulated(60, [1.0])
    columns = {"id": [f"={row}+1" for row in range(60)], "-site": ["=a"] * 30 + ["+b"] * 30, column: levels * 30}
    table = write_table(tmp_path / "<i>.csv", time=time, event=event * 1, x=x[:, 0], **columns)

    page = page_of(serial, "cox", table, "--strata=-site", "-o", tmp_path / "cox")
    term = f"{column}[{levels[1]}]"
    assert [row[0] for row in page.tables()[0]] == ["Term", "x", term]
    assert read_table(tmp_path / "cox/coefficients.csv")["term"] == ["x", f"'{term}"]
    assert set(read_table(tmp_path / "cox/baseline_hazard.csv")["stratum"]) == {"'=a", "'+b"}

    serial.json("predict", tmp_path / "cox", table, "-o", tmp_path / "predicted.csv")
    assert read_table(tmp_path / "predicted.csv")["id"] == [f"'{each}" for each in columns["id"]]

    page = page_of(serial, "km", table, "--by", column, "-o", tmp_path / "km")
    assert [row[0] for row in page.tables()[0]] == [column, *levels]
    assert set(read_table(tmp_path / "km/kaplan_meier.csv")["group"]) == {f"'{level}" for level in levels}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_starts_a_formula_however_a_spreadsheet_splits_the_file(tmp_path, delimiter):
    texts = ["=1+1", " +1", "-a", "@b", "\t=1", "a;=1+1;", "a\t=1+1", "a\r=1+1", "-1+1"]
    write_csv(tmp_path / "t.csv", [{"=name": texts}])
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    assert len(rows) == 1 + len(texts)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_harmless_cells_are_left_alone(tmp_path):
    texts = ["-1", "-0.5", "a-b", "a; b", "x=1", "<5"]
    write_csv(tmp_path / "t.csv", [{"name": texts, "value": np.full(6, -1e-9)}])
    assert read_table(tmp_path / "t.csv") == {"name": texts, "value": ["-1e-09"] * 6}


def test_blocks_as_text_and_in_a_notebook():
    table = layout.table(["Term", "p"], [["a\x1b<", "<1e-15"]])
    report = Report([layout.line("Title", "h1"), layout.signpost("Here"), table, layout.warning_list(["Look."])], {})
    text = "Title\n\n  Term         p\n  a\\x1b<  <1e-15\n\nWarnings\n  - Look."
    assert report.text == str(report) == repr(report) == text
    fragment = parsed(report._repr_html_())
    assert fragment.texts("h1", "h2", "li", "td") == ["Title", "Warnings", "Look.", "Here", "a\\x1b<", "<1e-15"]

    [style] = fragment.texts("style")
    selectors = [each.strip() for rule in re.findall(r"([^{}]+)\{", style) for each in rule.split(",")]
    assert {selector.split()[0] for selector in selectors} == {".mpisurv"}
    assert not re.search(r"[ {]color:", style)  # the text takes the notebook's own colour


def test_a_figure_keeps_its_style_outside_the_report_and_is_drawn_once(tmp_path):
    report, drawn = fit_report(fit(*simulated(100, [1.0, 0.5]))), []

    def draw():
        drawn.append(report.figures["coefficients.png"]())
        return drawn[-1]

    replace(report, figures={"one.png": draw}).write(tmp_path, {})
    [figure] = drawn
    assert figure.canvas.manager is None  # pyplot does not know of it
    assert to_hex(figure.axes[0].lines[-1].get_color()) == BLUE.lower()
