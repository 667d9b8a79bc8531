"""The Python classes, in the manner of scikit-learn. They turn arrays and frames into `Blocks` for the fits."""

from mpisurv.errors import InputError as InputError
from mpisurv.estimators.base import FitWarning as FitWarning
from mpisurv.estimators.kaplan_meier import KaplanMeier as KaplanMeier
from mpisurv.estimators.loading import load as load
from mpisurv.estimators.regressions import AFTRegression as AFTRegression
from mpisurv.estimators.regressions import CoxRegression as CoxRegression
from mpisurv.estimators.regressions import ModelAveraging as ModelAveraging
from mpisurv.estimators.regressions import TraceRegression as TraceRegression
from mpisurv.estimators.scan import Scan as Scan
from mpisurv.estimators.sequential import SequentialCox as SequentialCox
