"""Child registries of mmdet's, so that `reppoints_plugin.X` never displaces mmdet's own X."""

from mmdet import registry as mmdet
from mmengine.registry import Registry

_SCOPE = "reppoints_plugin"


def _child(parent: Registry, *modules: str) -> Registry:
    # A child falls back on its parent's classes without importing them, so it imports them too.
    locations = [*parent._locations, *(f"reppoints_plugin.{module}" for module in modules)]
    return Registry(parent.name, parent=parent, scope=_SCOPE, locations=locations)


MODELS = _child(
    mmdet.MODELS,
    "head.head",
    "head.losses",
    "models.detector",
    "models.second_stage",
    "models.timm_backbone",
    "models.vit_pyramid",
    "checkpoints.schemes",
)
DATASETS = _child(mmdet.DATASETS, "data.dataset", "data.tile_dataset")
DATA_SAMPLERS = _child(mmdet.DATA_SAMPLERS, "data.tile_dataset")
TRANSFORMS = _child(mmdet.TRANSFORMS, "data.transforms", "data.zoom")
METRICS = _child(mmdet.METRICS, "evaluation.metric")
OPTIMIZERS = _child(mmdet.OPTIMIZERS, "engine.muon")
OPTIM_WRAPPER_CONSTRUCTORS = _child(mmdet.OPTIM_WRAPPER_CONSTRUCTORS, "engine.layer_decay")
RUNNERS = _child(mmdet.RUNNERS, "engine.runner")

# What a config inherits through `reppoints_plugin::` is built in our scope, so every other kind
# of component needs a registry there too.
CHILDREN: list[Registry] = [
    parent.children[_SCOPE] if _SCOPE in parent.children else _child(parent)
    for parent in vars(mmdet).values()
    if isinstance(parent, Registry) and parent.scope == "mmdet"
]
