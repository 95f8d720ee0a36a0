"""mmdet's `CocoDataset`, with our label readers."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from mmdet.datasets import CocoDataset as MMDetCocoDataset
from mmengine.logging import print_log

from ..errors import UserError
from ..registry import DATASETS
from .annotations import Annotations
from .classes import with_classes
from .images import decode_image
from .notes import note
from .sets import Split, read_named, side_of
from .transforms import require_local_files

_MMCV_LOADER = ("LoadImageFromFile", "mmcv.LoadImageFromFile", "mmdet.LoadImageFromFile")


@DATASETS.register_module()
class CocoDataset(MMDetCocoDataset):
    """Boxes in any label format, read once. Takes the arguments of mmdet's class too.

    `metainfo['classes']` is the model's class list, and the file is matched to it by name.
    Without it, the classes are the file's own.

    Args:
        label_format, subset, more_labels, oriented: As for `read_named`.
        part: 'train' or 'val', for that part of the automatic split.
        held_out: The list of that split's validation images, once a run has decided it.
        split: The labels, if the caller has already read them.
    """

    METAINFO: ClassVar[dict[str, Any]] = {}  # Not COCO's 80 classes.

    def __init__(
        self,
        *args: Any,
        label_format: str | None = None,
        subset: str | None = None,
        more_labels: Sequence[Mapping[str, Any]] = (),
        oriented: bool = False,
        part: str | None = None,
        held_out: str = "",
        split: Split | None = None,
        pipeline: Sequence[Any] = (),
        **kwargs: Any,
    ) -> None:
        require_local_files("CocoDataset", kwargs.get("backend_args"))
        self._options = label_format, subset, more_labels, oriented
        self._split, self.part, self.held_out = split, part, held_out
        super().__init__(*args, pipeline=with_our_loader(pipeline), **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        classes = self._metainfo.get("classes")
        if isinstance(classes, str):  # ('cat'), without its comma
            classes = (classes,)
        split, self._split = self._split, None  # so that loader workers get no copy of it
        if split is None:
            images = self.data_prefix.get("img", self.data_root) or "."
            labels = with_classes(read_named(self.ann_file, images, *self._options), classes)
            split = side_of(labels, self.part, self.held_out)
        data, self.held_out = split.labels, split.held_out
        if not self.test_mode:
            data.require_objects()
        for finding in data.notes:
            print_log(f"{data.path}: {finding}", logger="current")
        self._metainfo["classes"] = data.classes
        self.cat_ids = list(data.category_ids)
        return [self._data_info(data, index) for index in range(len(data.images))]

    def _data_info(self, data: Annotations, index: int) -> dict[str, Any]:
        image, objects, path = data.images[index], data.objects_in(index), data.paths[index]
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
        kept, dropped = [], []
        for info in self.data_list:
            if (keep_empty or info["instances"]) and min(info["width"], info["height"]) >= min_size:
                kept.append(info)
            else:
                dropped.append(os.path.basename(info["img_path"]))
        if not kept:
            raise UserError(
                f"{self.ann_file}: filter_cfg={self.filter_cfg} removes every image. Lower its "
                "min_size."
            )
        for finding in note(f"images dropped by filter_cfg={self.filter_cfg}", dropped):
            print_log(f"{self.ann_file}: {finding}", logger="current", level=logging.WARNING)
        return kept


def with_our_loader(pipeline: Sequence[Any]) -> list[Any]:
    """Swap in our image loader. mmcv's applies EXIF rotation even if the labels are unrotated."""
    return [
        {**step, "type": "reppoints_plugin.LoadImageFromFile"}
        if isinstance(step, dict) and step.get("type") in _MMCV_LOADER
        else step
        for step in pipeline
    ]
