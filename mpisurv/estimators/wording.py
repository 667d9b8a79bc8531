"""Messages in the terms of the Python classes."""

from collections.abc import Collection
from dataclasses import dataclass

from mpisurv.wording import Wording

CLASSES = {
    "km": "KaplanMeier",
    "average": "ModelAveraging",
    "cox": "CoxRegression",
    "aft": "AFTRegression",
    "sequential": "SequentialCox",
    "trace": "TraceRegression",
    "scan": "Scan",
}
PLAIN_WORDS = {"at": "the time"}  # it is `times` to some methods, and `at` to KaplanMeier
# In Python, users do these things themselves, before and after a fit.
NOT_OFFERED = {
    *("where", "exclude", "covariates", "id", "site", "convert", "shuffle", "output"),
    *("sheet", "encoding"),
    *("images", "image_ids", "image_key", "voxel_size", "mask"),
    *("smooth", "slice_axis", "slice", "crop", "resize", "clip", "image_scale"),
}


@dataclass(frozen=True)
class PythonWording(Wording):
    absent: Collection[str]

    def option(self, name: str, value: object = None) -> str:
        """One that is not offered is a plain word, as in "resize the images"."""
        if isinstance(value, bool):
            return f"`{name}={value}`"
        word = PLAIN_WORDS.get(name) or (f"`{name}`" if self.offers(name) else name.replace("_", " "))
        return word if value is None else f"{word} {value}"

    def offers(self, name: str) -> bool:
        return name not in self.absent

    def command(self, name: str) -> str:
        return CLASSES.get(name) or super().command(name)


PYTHON = PythonWording(NOT_OFFERED)
PREDICTING = PythonWording({*NOT_OFFERED, "drop_missing"})  # every row gets a prediction
