"""The model file: plain HDF5 arrays and attributes, with no rows and no pickle."""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpisurv import __version__
from mpisurv.data.hdf5 import open_file, reading, too_new
from mpisurv.design.schema import FORMAT_VERSIONS, Schema
from mpisurv.errors import InputChanged, InputError
from mpisurv.job import provenance
from mpisurv.job.inputs import Stamp
from mpisurv.model.curve_errors import HazardErrors, ParametricErrors
from mpisurv.model.curves import Curve, HazardCurve, ParametricCurve, ResidualCurve
from mpisurv.model.model import Competitor, Model
from mpisurv.model.spread import Spread
from mpisurv.wording import offered

FILE_NAME = "model.h5"
# Spelled out, so that renaming a field cannot silently change the format.
MODEL_FIELDS = (
    "method",
    "target",
    "centre",
    "level",
    "slopes",
    "follow_up",
    "converged",
    "theta",
    "covariance",
    "largest",
    "first_entry",
    "ranking_time",
    "site_levels",
    "penalty",
)
COMPETITOR_FIELDS = ("cause", "events", "centre", "level", "slopes", "note")
SPREAD_FIELDS = ("centre", "scale", "linear", "squared", "offset", "ranking_time")
BANDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "hazard": (HazardErrors, ("variance", "knots", "means", "links")),
    "parametric": (ParametricErrors, ("level", "log_scale", "is_robust")),
}
CURVES: dict[str, tuple[type, tuple[str, ...]]] = {
    "residual": (ResidualCurve, ("stretch", "residuals", "surviving", "whole_times")),
    "parametric": (ParametricCurve, ("distribution", "scale")),
    "hazard": (HazardCurve, ("reference", "stratum", "time", "log_hazard")),
}


def save_model(model: Model, path: Path) -> None:
    path.write_bytes(model_bytes(model))


def model_bytes(model: Model) -> bytes:
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs["provenance"] = provenance.as_json()
        file.attrs.update(model_format_version=model.format_version, written_by=f"mpisurv {__version__}")
        file.attrs["schema"] = model.schema.to_json()
        _store(file, model, MODEL_FIELDS)
        kind = _store_curve(file, model.curve)
        if model.bands:
            _, names = BANDS[kind]
            _store(file.create_group("bands"), model.bands, names)
        if model.spread:
            _store(file.create_group("spread"), model.spread, SPREAD_FIELDS)
        for number, competitor in enumerate(model.competitors, 1):
            group = file.create_group(f"competitors/{number}")
            _store(group, competitor, COMPETITOR_FIELDS)
            _store_curve(group, competitor.curve)
    return content.getvalue()


def model_from_bytes(content: bytes) -> Model:
    with h5py.File(io.BytesIO(content)) as file:
        return _read(file)


def model_path(path: Path) -> Path:
    """MODEL is a result folder, or the model file in one."""
    return path / FILE_NAME if path.is_dir() else path


def load_model(path: Path) -> Model:
    path = model_path(path)
    if not path.is_file():
        remedy = "A fit writes one when it is given -o." if offered("output") else "`save` writes one for a regression."
        raise InputError(f"There is no model file {path}. {remedy}")
    try:
        with Stamp(path).unchanged():
            return _load(path)
    except InputChanged as change:  # `mpisurv.load` raises only this for a file that it cannot use
        raise InputError(str(change)) from change


def _load(path: Path) -> Model:
    with open_file(path) as file, reading(path):
        version = file.attrs.get("model_format_version")
        if version is None:
            raise InputError(f"{path} is not a model file. The model comes first, and then the data.")
        if version not in FORMAT_VERSIONS:
            raise too_new(path, version)
        try:
            return _read(file)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The model file {path} is damaged, or from a later mpisurv: {error}.") from error


def _read(file: h5py.File) -> Model:
    fields = _fetch(file, MODEL_FIELDS)
    if "bands" in file:
        bands, stored = BANDS[file["curve"].attrs["kind"]]
        fields["bands"] = bands(**_fetch(file["bands"], stored))
    if "spread" in file:
        fields["spread"] = Spread(**_fetch(file["spread"], SPREAD_FIELDS))
    schema = Schema.from_json(file.attrs["schema"])
    count = len(schema.causes) if "competitors" in file else 0
    groups = [file[f"competitors/{number}"] for number in range(1, count + 1)]
    competitors = tuple(Competitor(**_fetch(each, COMPETITOR_FIELDS), curve=_read_curve(each)) for each in groups)
    return Model(schema, curve=_read_curve(file), competitors=competitors, **fields)


def _store_curve(parent: h5py.Group, curve: Curve) -> str:
    """Returns its kind."""
    kind, names = next((kind, names) for kind, (made_by, names) in CURVES.items() if isinstance(curve, made_by))
    parent.create_group("curve").attrs["kind"] = kind
    _store(parent["curve"], curve, names)
    return kind


def _read_curve(parent: h5py.Group) -> Curve:
    made_by, names = CURVES[parent["curve"].attrs["kind"]]
    return made_by(**_fetch(parent["curve"], names))


def _store(group: h5py.Group, source: object, names: tuple[str, ...]) -> None:
    for name in names:
        value = getattr(source, name)
        if isinstance(value, np.ndarray):
            group[name] = value
        elif value is not None:
            group.attrs[name] = value


def _fetch(group: h5py.Group, names: tuple[str, ...]) -> dict[str, Any]:
    """One that is absent keeps its default, if it has one."""
    arrays = {name: group[name][()] for name in names if name in group}
    return arrays | {name: np.asarray(group.attrs[name]).item() for name in names if name in group.attrs}
