"""RepPoints object detection as an mmdetection plugin.

Importing the package does not import torch. mmengine imports `reppoints_plugin.registry`, and
through it our classes, when a config first names a `reppoints_plugin.` type.
"""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from .files import taking_turns

if TYPE_CHECKING:
    from .api import evaluate as evaluate
    from .api import export as export
    from .api import train as train
    from .errors import UserError as UserError
    from .head.head import RepPointsHead as RepPointsHead
    from .inference.detector import Detector as Detector
    from .inference.results import Detections as Detections
    from .models.detector import RepPointsDetector as RepPointsDetector
    from .models.timm_backbone import TimmBackbone as TimmBackbone
    from .models.vit_pyramid import VitPyramid as VitPyramid

__version__ = "0.2.0"

if find_spec("mmengine"):  # the light install, which only runs ONNX files, does not have it
    # mmengine imports yapf, whose first import creates a cache file before it is fully written.
    # Another process that starts at that moment, as under torchrun, would fail to read the file.
    with taking_turns(user_cache_path("reppoints", appauthor=False) / "yapf.lock"):
        import_module("yapf")

    from mmengine.config.utils import MODULE2PACKAGE

    # This enables `_base_ = 'reppoints_plugin::...'`. Given a module's name, mmengine takes that
    # module's folder. Given the distribution's name, it guesses, wrongly for editable installs.
    MODULE2PACKAGE[__name__] = f"{__name__}.registry"

# Python 3.14 removed this function, which mmengine and mmcv ask whether mmcv._ext exists.
vars(pkgutil).setdefault("find_loader", find_spec)

_MODULES = {
    "Detections": ".inference.results",
    "Detector": ".inference.detector",
    "RepPointsDetector": ".models.detector",
    "RepPointsHead": ".head.head",
    "Runner": ".engine.runner",  # mmdet's train script looks for a `runner_type` here
    "TimmBackbone": ".models.timm_backbone",
    "UserError": ".errors",
    "VitPyramid": ".models.vit_pyramid",
    "evaluate": ".api",
    "export": ".api",
    "train": ".api",
}
__all__ = [name for name in _MODULES if name != "Runner"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
