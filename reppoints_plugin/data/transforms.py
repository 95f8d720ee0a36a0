"""The image loader as a step of an mmdet pipeline."""

from typing import Any

import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile as MMCVLoadImageFromFile

from ..errors import UserError
from ..registry import TRANSFORMS
from .images import read_image

_MAX_ASPECT = 32


def require_local_files(owner: str, backend_args: dict[str, Any] | None) -> None:
    """Refuse mmengine's remote storage, which our readers do not support."""
    if backend_args and backend_args.get("backend") not in ("local", "disk"):
        raise UserError(
            f"{owner} reads local files, but the config has backend_args={backend_args}. "
            "Mount the storage as a folder, and set backend_args=None."
        )


@TRANSFORMS.register_module()
class LoadImageFromFile(MMCVLoadImageFromFile):
    """mmcv's transform on `read_image`: the same arguments, the same keys, BGR.

    Needs `img_path`. With a dataset's `width` and `height`, it also checks the image's size, and
    tells from it whether to apply EXIF rotation. `Detector` gives it `rgb` in place of a path:
    pixels that are already read. `imdecode_backend` has no effect.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require_local_files("LoadImageFromFile", self.backend_args or self.file_client_args)
        if self.color_type != "color":
            raise UserError(
                f"LoadImageFromFile always gives three channels, but the config has "
                f"color_type={self.color_type!r}. Remove it. Grey images do not need it."
            )

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        size = (results["width"], results["height"]) if results.get("width") else None
        try:
            rgb = results.pop("rgb") if "rgb" in results else read_image(results["img_path"], size)
        except UserError:
            if self.ignore_empty:
                return None
            raise
        image = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        results["ori_shape"] = image.shape[:2]
        # Resized as it is, a 3000x4 strip would have no rows left.
        least = max(image.shape) // results.get("max_aspect", _MAX_ASPECT)
        rows, columns = (max(0, least - side) for side in image.shape[:2])
        if rows or columns:
            image = np.pad(image, ((0, rows), (0, columns), (0, 0)))
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = image.shape[:2]
        return results
