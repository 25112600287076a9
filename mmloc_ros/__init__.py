"""Indoor localization by mmWave and light.

The public API is available from this package. Each name is imported on first access, so that
importing the package, or its ROS messages, does not import NumPy or the estimators.
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

# Run from a checkout, the package still finds `msg` and `srv`, which a build generates elsewhere.
__path__ = extend_path(__path__, __name__)

__version__: str

_MODULE_BY_NAME = {
    "InputError": "mmloc_ros.core.errors",
    "Estimate": "mmloc_ros.core.estimates",
    "Cir": "mmloc_ros.core.measurements",
    "Mounts": "mmloc_ros.core.measurements",
    "Odometry": "mmloc_ros.core.measurements",
    "Paths": "mmloc_ros.core.measurements",
    "Spectra": "mmloc_ros.core.measurements",
    "Recording": "mmloc_ros.core.recording",
    "Settings": "mmloc_ros.core.settings",
    "Site": "mmloc_ros.core.site",
    "load_model": "mmloc_ros.io.model_file",
    "save_model": "mmloc_ros.io.model_file",
    "open_recording": "mmloc_ros.io.recordings",
    "write_recording": "mmloc_ros.io.recordings",
    "load_site": "mmloc_ros.io.site_file",
    "Assembler": "mmloc_ros.pipeline.assembler",
    "Localizer": "mmloc_ros.pipeline.localizer",
    "Model": "mmloc_ros.pipeline.model",
    "localize": "mmloc_ros.pipeline.offline",
    "train": "mmloc_ros.pipeline.offline",
    "Trainer": "mmloc_ros.pipeline.trainer",
    "optical_bound": "mmloc_ros.report.bounds",
    "optical_confusion": "mmloc_ros.report.bounds",
    "radio_confusion": "mmloc_ros.report.bounds",
    "compare": "mmloc_ros.report.metrics",
    "radio_bound": "mmloc_ros.report.mmwave_bound",
    "random_room": "mmloc_ros.sim.rooms",
    "SimSettings": "mmloc_ros.sim.settings",
    "named_site": "mmloc_ros.sim.sites",
    "simulate": "mmloc_ros.sim.world",
}

if TYPE_CHECKING:
    from mmloc_ros.core.errors import InputError as InputError
    from mmloc_ros.core.estimates import Estimate as Estimate
    from mmloc_ros.core.measurements import Cir as Cir
    from mmloc_ros.core.measurements import Mounts as Mounts
    from mmloc_ros.core.measurements import Odometry as Odometry
    from mmloc_ros.core.measurements import Paths as Paths
    from mmloc_ros.core.measurements import Spectra as Spectra
    from mmloc_ros.core.recording import Recording as Recording
    from mmloc_ros.core.settings import Settings as Settings
    from mmloc_ros.core.site import Site as Site
    from mmloc_ros.io.model_file import load_model as load_model
    from mmloc_ros.io.model_file import save_model as save_model
    from mmloc_ros.io.recordings import open_recording as open_recording
    from mmloc_ros.io.recordings import write_recording as write_recording
    from mmloc_ros.io.site_file import load_site as load_site
    from mmloc_ros.pipeline.assembler import Assembler as Assembler
    from mmloc_ros.pipeline.localizer import Localizer as Localizer
    from mmloc_ros.pipeline.model import Model as Model
    from mmloc_ros.pipeline.offline import localize as localize
    from mmloc_ros.pipeline.offline import train as train
    from mmloc_ros.pipeline.trainer import Trainer as Trainer
    from mmloc_ros.report.bounds import optical_bound as optical_bound
    from mmloc_ros.report.bounds import optical_confusion as optical_confusion
    from mmloc_ros.report.bounds import radio_confusion as radio_confusion
    from mmloc_ros.report.metrics import compare as compare
    from mmloc_ros.report.mmwave_bound import radio_bound as radio_bound
    from mmloc_ros.sim.rooms import random_room as random_room
    from mmloc_ros.sim.settings import SimSettings as SimSettings
    from mmloc_ros.sim.sites import named_site as named_site
    from mmloc_ros.sim.world import simulate as simulate
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("mmloc_ros.cli.version").read_version()
        if name in _MODULE_BY_NAME:
            return getattr(import_module(_MODULE_BY_NAME[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__, "__version__"]
