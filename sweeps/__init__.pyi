from .api import InputError as InputError
from .api import SweepError as SweepError
from .api import SweepResult as SweepResult
from .api import load as load
from .api import run as run
from .execution.signals import Stopped as Stopped
from .search_cv import SweepSearchCV as SweepSearchCV
