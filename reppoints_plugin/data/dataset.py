"""mmdet's `CocoDataset` on the normalising reader."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mmdet.datasets import CocoDataset as MMDetCocoDataset
from mmengine.logging import print_log

from ..errors import UserError
from ..registry import DATASETS
from .annotations import Annotations, read_annotations
from .images import decode_image
from .paths import locate_images
from .transforms import require_local_files


@DATASETS.register_module()
class CocoDataset(MMDetCocoDataset):
    """Boxes from a COCO file. Takes the arguments of mmdet's class, and `part`.

    `metainfo['classes']` is the model's class list, and the file is matched to it by name.
    Without it, the classes are the file's own.

    Args:
        part: 'train' or 'val', for that side of a fixed split of the file's images.
    """

    METAINFO: ClassVar[dict[str, Any]] = {}  # Not COCO's 80 classes.

    def __init__(
        self, *args: Any, part: str | None = None, pipeline: Sequence[Any] = (), **kwargs: Any
    ) -> None:
        require_local_files("CocoDataset", kwargs.get("backend_args"))
        self.part = part
        super().__init__(*args, pipeline=[_with_our_loader(step) for step in pipeline], **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        classes = self._metainfo.get("classes")
        if isinstance(classes, str):  # ('cat'), without its comma
            classes = (classes,)
        data = read_annotations(self.ann_file, classes, self.part)
        if not self.test_mode:
            data.require_objects()
        for finding in data.notes:
            print_log(f"{data.path}: {finding}", logger="current")
        self._metainfo["classes"] = data.classes
        self.cat_ids = list(data.category_ids)

        image_dir = self.data_prefix.get("img", self.data_root or "")
        paths = locate_images(image_dir, [image.file_name for image in data.images])
        return [self._data_info(data, place, path) for place, path in enumerate(paths)]

    def _data_info(self, data: Annotations, place: int, path: str) -> dict[str, Any]:
        image, objects = data.images[place], data.objects_in(place)
        width, height = image.size or decode_image(path).size
        columns = objects.boxes.tolist(), objects.labels.tolist(), objects.crowd.tolist()
        info: dict[str, Any] = {
            "img_path": path,
            "img_id": image.id,
            "seg_map_path": None,
            "height": height,
            "width": width,
            "instances": [
                {"ignore_flag": int(crowd), "bbox": box, "bbox_label": label}
                for box, label, crowd in zip(*columns, strict=True)
            ],
        }
        if self.return_classes:
            info.update(text=data.classes, caption_prompt=self.caption_prompt, custom_entities=True)
        return info

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        keep_empty = not self.filter_cfg.get("filter_empty_gt", False)
        min_size = self.filter_cfg.get("min_size", 0)
        kept = [
            info
            for info in self.data_list
            if (keep_empty or info["instances"]) and min(info["width"], info["height"]) >= min_size
        ]
        if not kept:
            raise UserError(
                f"{self.ann_file}: no image is left by filter_cfg={self.filter_cfg}. "
                "Lower its min_size."
            )
        return kept


def _with_our_loader(step: Any) -> Any:
    # mmcv's loader turns every image by its EXIF, also where the labels are on the raw image.
    if isinstance(step, dict) and step.get("type") == "LoadImageFromFile":
        return {**step, "type": "reppoints_plugin.LoadImageFromFile"}
    return step
