"""What the backbones from timm share: making the model, its weights and its normalisation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mmengine.model import BaseModule

from ..errors import UserError


class TimmModel(BaseModule):
    """Holds a timm model as `model`, which a subclass makes with `_create` and hands to `_adopt`.

    Args:
        model_name: a timm name, with or without a tag, such as 'convnext_tiny.fb_in1k'.
        pretrained: download that name's weights when training starts.
        options: passed to `timm.create_model`, such as `drop_path_rate`.
    """

    def __init__(self, model_name: str, pretrained: bool, init_cfg: Any, options: dict) -> None:
        super().__init__(init_cfg)
        self.model_name, self.pretrained, self.options = model_name, pretrained, options

    def _create(self, **options: Any) -> Any:
        try:
            import timm
        except ImportError as error:
            raise UserError(f"{type(self).__name__} needs timm. Run `pip install timm`.") from error
        return timm.create_model(self.model_name, **options, **self.options)

    @contextmanager
    def _making(self, what: str) -> Iterator[None]:
        """Report a name or an option that timm refuses."""
        try:
            yield
        except (RuntimeError, TypeError, AssertionError, AttributeError, LookupError) as error:
            raise UserError(
                f"timm cannot make {what} from {self.model_name!r}: {error}. "
                "`timm.list_models(pretrained=True)` lists the names."
            ) from error

    def _adopt(self, model: Any) -> None:
        self.model = model
        settings = model.pretrained_cfg
        self.normalisation = {key: [255 * v for v in settings[key]] for key in ("mean", "std")}
        for module in model.modules():
            if getattr(module, "dynamic_img_pad", False):
                # timm's own rounds with math.ceil, which fixes the input size in an export.
                module.dynamic_feat_size = partial(_patch_grid, module.patch_size)

    def init_weights(self) -> None:
        """Load the pretrained weights. Doing so only here keeps prediction offline."""
        if self.init_cfg:
            super().init_weights()
        elif self.pretrained:
            name = self.model.pretrained_cfg.get("hf_hub_id") or self.model_name
            # timm would warn that the classifier's weights, which no detector has, are unused.
            logging.getLogger("timm").setLevel(logging.ERROR)
            try:
                published = self._create(pretrained=True)
            except Exception as error:  # the hub's client and its HTTP library share no base class
                raise UserError(
                    f"{name}: the pretrained weights could not be downloaded from huggingface.co "
                    f"({type(error).__name__}). Check the name and the connection. For an offline "
                    f"machine, run `hf download {name}` elsewhere and copy ~/.cache/huggingface "
                    "over. To train from scratch, add `--cfg-options "
                    "model.backbone.pretrained=False`."
                ) from error
            self.model.load_state_dict(published.state_dict())


def cells(length: int, stride: int) -> int:
    """How many cells of a stride cover a length."""
    return (length + stride - 1) // stride


def _patch_grid(patch: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    return cells(size[0], patch[0]), cells(size[1], patch[1])
