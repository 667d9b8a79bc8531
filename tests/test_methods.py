"""Every method either honours each capability, refuses it, or sets it aside and says so."""

import ast
import re
from dataclasses import MISSING, fields

import numpy as np
import pytest
import typer
from samples import ROOT, write_hdf5

import mpisurv
from mpisurv.averaging.methods import RECIPES
from mpisurv.cli.main import app
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.estimators.wording import CLASSES
from mpisurv.methods import (
    AFT,
    AVERAGE,
    BLOCKS,
    CAPABILITIES,
    CLUSTERS,
    COUNTS,
    COX,
    ENTRY,
    EXTREMES,
    IMAGES,
    METHODS,
    OFFSET,
    SAMPLING,
    STRATA,
    SURVEY,
    TRACE,
    WEIGHTS,
    named,
)
from mpisurv.wording import option

# What each honours. This is written out, so that a new method, or a change to an old one, has to be thought about.
HONOURED = {
    "km": {ENTRY, STRATA, *SAMPLING},
    "average --method bj": {ENTRY, *SAMPLING, OFFSET},
    "average --method full": set(),
    "average --method full --censoring-curve block": {BLOCKS},
    "average --method os": {BLOCKS},
    "average --method gei1": {BLOCKS},
    "average --method gei2": {BLOCKS},
    "average --method rc-smma": set(),
    "average --method rc-sjma": set(),
    "average --method rclma": set(),
    "average --method wlsma": set(),
    "cox": {ENTRY, STRATA, *SAMPLING, OFFSET},
    "aft": {ENTRY, *SAMPLING, OFFSET},
    "sequential": {ENTRY, STRATA},
    "trace": {IMAGES},
    "scan": {ENTRY, STRATA, COUNTS, OFFSET},
    "scan --distribution weibull": {ENTRY, COUNTS, OFFSET},
}
NEEDED = {"km": "--at 1", "sequential": "--precision 0.09 --no-selection", "trace": "--lambda 0.08 --folds 2"}
BY_NAME = {method.name: method for method in METHODS}


def cohort(rows):
    """Weibull times, for which both Cox's model and an AFT model hold."""
    random = np.random.default_rng(5)
    x = random.standard_normal((rows, 1))
    time = np.exp(x[:, 0]) * random.exponential(size=rows)
    limit = random.exponential(15, rows)
    image = random.standard_normal((rows, 2, 2))
    return {"x": x, "time": np.minimum(time, limit), "event": time <= limit, "image": image}


def rows_of(data, rows):
    return {name: values[rows] for name, values in data.items()}


def without(data, name):
    return {key: values for key, values in data.items() if key != name}


class Trial:
    """One method, run as a user runs it."""

    def __init__(self, ranks, command, folder, control=None):
        self.ranks = ranks
        self.control = control  # the same method, for refusals and the fits to compare with
        self.folder = folder
        self.words = [*command.split(), *NEEDED.get(command, "").split()]

    def files(self, *sites):
        return [write_hdf5(self.folder / f"{at}.h5", **site) for at, site in enumerate(sites)]

    def document(self, *sites):
        return self.ranks.json(*self.words, *self.files(*sites))

    def estimate(self, *sites):
        found = self.document(*sites)
        if "leading" in found:
            return found["leading"][0]["coefficient"]
        return found["coefficients"]["x1"] if "coefficients" in found else found["curves"][0]["at"][0]["survival"]

    def error(self, data):
        found = self.document(data)
        errors = found.get("standard_errors") or found.get("largest_model_standard_errors")
        return errors["x1"] if errors else found["curves"][0]["at"][0]["standard_error"]

    def refuses(self, data, capability):
        return f"cannot use {capability.noun}, and" in self.ranks.refusal(*self.words, *self.files(data))

    def says(self, data, words):
        return words in " ".join(self.ranks.cli(*self.words, *self.files(data)).out.split())


def late_entry(trial, honoured):
    """Rows that fail before they enter are never seen. Allowing for that gives back the fit to the whole cohort."""
    whole = cohort(6000)
    entry = 3.0 * (np.arange(6000) % 4 > 0)
    seen = rows_of(whole | {"entry": entry}, entry < whole["time"])
    if not honoured:
        message = trial.ranks.refusal(*trial.words, *trial.files(seen))
        assert "cannot use late entry, and these data have it" in message
        assert "`mpisurv average` without --method, `mpisurv cox`" in message
        return
    truth = trial.control.estimate(whole)
    assert abs(trial.estimate(seen) - truth) < abs(trial.control.estimate(without(seen, "entry")) - truth) / 3


def strata(trial, honoured):
    """Each stratum has its own baseline, so the unit of time within one does not matter."""
    data = cohort(900)
    data["stratum"] = (data["x"][:, 0] > 0).astype(int)
    stretched = data | {"time": data["time"] * 8 ** data["stratum"]}
    if trial.words[0] == "km":  # whose strata are for its test alone, and must be asked for
        data["x"] = stretched["x"] = np.arange(900) % 2
        asked = (*trial.words, "--by", "x1", "--strata", "stratum")
        first, second = (trial.ranks.json(*asked, *trial.files(each))["log_rank"]["p"] for each in (data, stretched))
        assert first == pytest.approx(second)
        honoured = False
    unstratified = pytest.approx(trial.control.estimate(without(stretched, "stratum")))
    found = trial.estimate(stretched)
    assert found == (pytest.approx(trial.control.estimate(data)) if honoured else unstratified)
    assert (found == unstratified) != honoured
    assert trial.control.says(stretched, "strata, 'stratum', are not used here") != honoured


def images(trial, honoured):
    data = cohort(300)
    telling = data | {"time": data["time"] * np.exp(2 * data["image"][:, 0, 0])}
    if honoured:
        assert trial.document(telling)["images_help"]
        noise = trial.control.document(data)
        assert noise["rank"] > 0  # or the penalty alone would settle it
        assert not noise["images_help"]
    else:
        assert trial.estimate(telling) == pytest.approx(trial.control.estimate(without(telling, "image")))
    assert trial.control.says(telling, "The images are not used here") != honoured


def blocks(trial, honoured):
    """Only a method that works by block can tell where one site ends and the next begins; or one of images, whose
    sites have an intercept each."""
    honoured = honoured or trial.words[0] == "trace"
    data = cohort(300)
    early = trial.estimate(rows_of(data, slice(60)), rows_of(data, slice(60, None)))
    late = trial.control.estimate(rows_of(data, slice(200)), rows_of(data, slice(200, None)))
    assert (early == pytest.approx(late, rel=1e-7)) != honoured
    assert early == pytest.approx(late, abs=0.1)


def thinned(capability):
    def check(trial, honoured):
        """Only one in four of the early failures is kept. Its weight gives back the fit to the whole cohort."""
        whole = cohort(4000 if honoured else 100)
        weight = np.where((whole["time"] < 0.7) & (whole["x"][:, 0] > 0), 4, 1)
        seen = rows_of(whole | {capability.name: weight}, np.arange(len(weight)) % weight == 0)
        if not honoured:
            assert trial.control.refuses(seen, capability)
            return
        truth = trial.control.estimate(whole)
        assert (
            abs(trial.estimate(seen) - truth) < abs(trial.control.estimate(without(seen, capability.name)) - truth) / 3
        )

    return check


def clusters(trial, honoured):
    """Four copies of each row tell no more than one."""
    data = cohort(200) | {"cluster": np.arange(200)}
    copied = rows_of(data, np.arange(200).repeat(4))
    if honoured:
        assert trial.error(copied) == pytest.approx(trial.control.error(data), rel=0.2)
    else:
        assert trial.control.refuses(data, CLUSTERS)


def survey(trial, honoured):
    """Strata that each hold like rows take most of the chance out of the sample."""
    data = cohort(400)
    standing = np.log(data["time"]) - (trial.words[0] != "km") * data["x"][:, 0]
    like = data | {"survey_stratum": np.argsort(np.argsort(standing)) // 40 * 2 + (data["x"][:, 0] > 0)}
    if honoured:
        assert trial.error(like) < 0.8 * trial.control.error(data)
    else:
        assert trial.control.refuses(like, SURVEY)


def offset(trial, honoured):
    data = cohort(200)
    shifted = data | {"offset": 0.5 * data["x"][:, 0]}
    if honoured:
        assert trial.estimate(shifted) == pytest.approx(trial.control.estimate(data) - 0.5, abs=0.02)
    elif trial.words[0] == "km":
        assert trial.estimate(shifted) == trial.estimate(data)
        assert trial.control.says(shifted, "no bearing on a curve")
    else:
        assert trial.control.refuses(shifted, OFFSET)


TRIALS = {ENTRY: late_entry, STRATA: strata, IMAGES: images, BLOCKS: blocks, CLUSTERS: clusters, SURVEY: survey}
TRIALS |= {WEIGHTS: thinned(WEIGHTS), COUNTS: thinned(COUNTS), OFFSET: offset}


def test_every_method_and_capability_is_tried():
    assert set(TRIALS) == set(CAPABILITIES)
    assert {command.split()[0] for command in HONOURED} == set(BY_NAME)
    assert {f"average --method {name}" for name in RECIPES} <= set(HONOURED)


@pytest.mark.parametrize("capability", CAPABILITIES, ids=lambda each: each.name)
@pytest.mark.parametrize("command", HONOURED)
def test_each_method_honours_or_refuses_each_capability(on, tmp_path, command, capability):
    size = 3 if BLOCKS in HONOURED[command] else 1  # one rank is far quicker, but each rank is a block
    trial = Trial(on[3], command, tmp_path, control=Trial(on[size], command, tmp_path))
    TRIALS[capability](trial, capability in HONOURED[command])


@pytest.mark.parametrize("command", HONOURED)
def test_what_is_declared_is_what_is_honoured(command):
    name, *words = command.split()
    given = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    fitter = BY_NAME[name](**given, **{"precision": 1} if name == "sequential" else {})
    assert set(filter(fitter.uses, CAPABILITIES)) == HONOURED[command]


def test_compare_and_python_refuse_by_the_same_check(serial, tmp_path):
    data = cohort(200)
    data["entry"] = data["time"] / 2
    path = write_hdf5(tmp_path / "d.h5", **without(data, "image"))
    assert "--method full cannot use late entry" in serial.refusal("compare", path, "--methods", "cox,full")
    assert list(serial.json("compare", path, "--folds", 2)["methods"]) == [
        "bj",
        "bj:splines",
        "cox",
        "aft",
        "aft:lognormal",
    ]
    with pytest.raises(InputError, match=r"^TraceRegression cannot use late entry.* CoxRegression"):
        mpisurv.TraceRegression().fit(data["image"], {name: data[name] for name in ("time", "event", "entry")})


@pytest.mark.parametrize("method", METHODS, ids=lambda each: each.name)
def test_each_setting_is_a_flag_and_a_parameter_with_the_same_default(method):
    flags = {flag for each in typer.main.get_command(app).commands[method.name].params for flag in each.opts}
    parameters = getattr(mpisurv, CLASSES[method.name])().get_params()
    for declared in fields(method.settings):
        assert option(declared.name) in flags
        assert parameters[declared.name] == (None if declared.default is MISSING else declared.default)
    optional = {"--strata": STRATA, "--images": IMAGES, "--blocks": BLOCKS, "--keep-extremes": EXTREMES}
    assert {option(each.name) for each in fields(TableOptions)} - flags <= {*optional, "--keep-missing", "--formula"}
    for flag, capability in optional.items():
        assert (flag in flags) == (capability in method.supports)


@pytest.mark.parametrize(
    ("name", "fitter"),
    [
        ("cox:breslow:average", COX(ties="breslow", average=True)),
        ("aft:average:lognormal:phi=3.5", AFT(distribution="Log-normal", average=True, phi=3.5)),
        ("rclma:saic:as-published", AVERAGE(method="rclma", criterion="saic", as_published=True)),
        ("gei1:forward:rounds=3:horizon=96", AVERAGE(method="gei1", candidates="forward", rounds=3, horizon=96)),
        ("trace:lasso:ipcw:lambda=0.5", TRACE(penalty="lasso", censoring="ipcw", strength=0.5)),
    ],
)
def test_a_name_gives_a_method_and_its_settings(name, fitter):
    assert named(name) == fitter


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sequential", "Each of --methods must be one of"),
        ("cox:weibull", "'weibull' is none of .*'breslow'"),
        ("cox:efron:breslow", "'breslow' clashes"),
        ("bj:full", "'full' clashes"),
        ("cox:saic", "need --average"),
        ("aft:average:svd", "cannot use the blend, SVD"),
        ("gei1:rounds=2.5", "is none of"),
        ("full:horizon=0", "--horizon must be a positive number"),
    ],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        named(name)


def test_the_methods_leave_the_spelling_of_flags_to_the_front_end():
    packages = ("aft", "averaging", "cox", "estimators", "metrics", "sequential", "trace")
    paths = [path for package in packages for path in (ROOT / "mpisurv" / package).glob("*.py")]
    for path in (*paths, ROOT / "mpisurv/methods.py", ROOT / "mpisurv/settings.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        assert [text for text in texts if re.search(r"--[a-z]|`mpisurv ", text)] == [], path
