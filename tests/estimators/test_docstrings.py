"""Each public class lists its parameters and its attributes."""

import inspect
import re

import pandas as pd
import pytest
from samples import simulated

import mpisurv

CLASSES = [name for name in mpisurv.__all__ if hasattr(getattr(mpisurv, name), "fit")]
NEEDED = {"SequentialCox": {"precision": 1.0}, "TraceRegression": {"strength": 0.1, "folds": 2}}


def entries(section):
    return sorted(re.findall(r"^(\w+) : .+\n {4}\S", section, re.MULTILINE))


@pytest.mark.filterwarnings("ignore::mpisurv.FitWarning")
@pytest.mark.parametrize("name", CLASSES)
def test_a_docstring_lists_every_parameter_and_attribute_and_no_other(name):
    cls = getattr(mpisurv, name)
    x, time, event = simulated(40, [1, 0, 0, 0])
    frame = pd.DataFrame({"image": list(x.reshape(-1, 2, 2))} if name == "TraceRegression" else {"dose": x[:, 0]})
    fitted = cls(**NEEDED.get(name, {})).fit(frame, {"time": time, "event": event})
    attributes = [each for each in {*dir(cls), *vars(fitted)} if re.fullmatch(r"[a-z]\w*_", each)]

    _, of_parameters, of_attributes = re.split(r"^(?:Parameters|Attributes)\n-+\n", cls.__doc__, flags=re.MULTILINE)
    assert entries(of_parameters) == sorted(inspect.signature(cls).parameters)
    assert entries(of_attributes) == sorted(attributes)
