from mpisurv.estimators import AFTRegression as AFTRegression
from mpisurv.estimators import CoxRegression as CoxRegression
from mpisurv.estimators import FitWarning as FitWarning
from mpisurv.estimators import InputError as InputError
from mpisurv.estimators import KaplanMeier as KaplanMeier
from mpisurv.estimators import ModelAveraging as ModelAveraging
from mpisurv.estimators import Scan as Scan
from mpisurv.estimators import SequentialCox as SequentialCox
from mpisurv.estimators import TraceRegression as TraceRegression
from mpisurv.estimators import load as load

__version__: str
