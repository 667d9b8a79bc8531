"""The manual is true: its examples run, and print what it says; it has every option; its links lead somewhere."""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from ranks import mpisurv
from samples import ROOT

from mpisurv.cli.main import app

PAGES = {path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
DRAWN_PAGES = ("tutorial", "formulas", "trace")  # the others' figures are of the same kinds
UNDRAWN_PAGES = ("python", "weights", "residuals", "recipes", "predictions", "scan", "kaplan-meier")
WORKED_PAGES = [
    *(f"docs/{name}.md" for name in DRAWN_PAGES),
    *(pytest.param(f"docs/{name}.md", marks=pytest.mark.undrawn) for name in UNDRAWN_PAGES),
    pytest.param("README.md", marks=pytest.mark.undrawn),
]
FENCED = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def change_folder(comm, folder):
    os.chdir(folder)


def run_python(comm, code, names):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(code, names)
    return out.getvalue()


def run_shell(on, code):
    """The output and the worst status of some commands. Those of mpisurv start no process of their own."""
    said, status = "", 0
    for command in [code] if "<<" in code else code.replace("\\\n", "").splitlines():
        program, *words = shlex.split(command, comments=True)
        if program == "mpisurv":
            done = on[int(words[words.index("-n") + 1]) if "-n" in words else 1].cli(*words)
            said, status = said + done.out + done.err, max(status, done.status)
        else:
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            said += subprocess.check_output(command, shell=True, text=True, env=os.environ | {"PATH": path})
    return said, status


@pytest.fixture
def scratch(on, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on[2].run(change_folder, tmp_path)
    yield tmp_path
    on[2].run(change_folder, ROOT)


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
@pytest.mark.parametrize("page", WORKED_PAGES)
def test_the_examples_run_and_print_what_is_quoted(on, scratch, page):
    if page != "docs/tutorial.md":  # which must work without a clone
        (scratch / "data").symlink_to(ROOT / "data")
    blocks, names = FENCED.findall(PAGES[ROOT / page]), {}
    assert blocks
    for (kind, code), (next_kind, following) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        quoted = following if next_kind == "text" else ""
        if kind == "text":
            continue
        if kind == "sh":
            said, status = run_shell(on, code)
            assert status == (2 if quoted.startswith("error:") else 0), said
        elif code.startswith("# mpi_fit.py"):
            said = "".join(on[2].run(run_python, code, {"__name__": "__main__"}))
        else:
            said = run_python(None, code, names)
        pattern = ".*".join(map(re.escape, re.split(r"\n?\.\.\.\n?", quoted.rstrip("\n"))))
        assert not quoted or re.search(f"^{pattern}$", said, re.MULTILINE | re.DOTALL), f"{code}printed:\n{said}"


def test_every_command_and_option_is_documented():
    group = typer.main.get_command(app)
    flags = {flag for command in (group, *group.commands.values()) for each in command.params for flag in each.opts}
    written = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(PAGES.values())))
    assert {flag for flag in flags if flag.startswith("-")} - written == set()
    named = re.findall(r"(?:mpisurv |`)(\w+)", PAGES[ROOT / "docs/commands.md"])
    assert set(group.commands) - set(named) == set()


def test_links_lead_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.+)", FENCED.sub("", PAGES[path]), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    reached = set()
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", text)):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)
            reached.add(target)
    assert set(ROOT.glob("docs/*.md")) - reached == set()


@pytest.mark.parametrize("command", [(), ("average",)])
def test_help_imports_no_numerical_library(command):
    done = mpisurv(*command, "--help", environment={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.err))
    assert (done.status, "Usage" in done.out, "typer" in imported) == (0, True, True)
    assert not imported & {"numpy", "scipy", "numba", "h5py", "mpi4py", "duckdb", "matplotlib", "sklearn", "pandas"}
