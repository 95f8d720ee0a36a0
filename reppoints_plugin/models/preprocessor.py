"""mmdet's preprocessor, on the whole batch at once."""

from typing import Any

import torch
from mmdet.models import DetDataPreprocessor
from mmdet.models.utils import samplelist_boxtype2tensor
from torch.nn import functional as F

from ..ops.devices import to_device


class BatchPreprocessor(DetDataPreprocessor):
    """Gives the same batch. mmdet's works image by image, and waits for the device in each."""

    def forward(self, data: dict, training: bool = False) -> dict:
        """Move the images and labels to the device, then pad and normalise."""
        special = self.batch_augments or self.pad_mask or self.pad_seg
        if special or not isinstance(data["inputs"], list) or not data.get("data_samples"):
            return super().forward(data, training)
        data = self.cast_data(data)
        images, samples, step = data["inputs"], data["data_samples"], self.pad_size_divisor
        shapes = [tuple(image.shape[1:]) for image in images]
        padded = [tuple(-(-side // step) * step for side in shape) for shape in shapes]
        height, width = map(max, zip(*padded, strict=True))
        for sample, pad_shape in zip(samples, padded, strict=True):
            sample.set_metainfo(dict(batch_input_shape=(height, width), pad_shape=pad_shape))
        if self.boxtype2tensor:
            samplelist_boxtype2tensor(samples)

        margins: Any = [(0, width - w, 0, height - h) for h, w in shapes]
        batch = torch.stack(list(map(F.pad, images, margins)))
        batch = (batch.flip(1) if self._channel_conversion else batch).float()
        if self._enable_normalize:
            batch = (batch - self.mean).div_(self.std)
        heights, widths = to_device(shapes, batch.device).T[..., None, None, None]
        y, x = (torch.arange(side, device=batch.device) for side in (height, width))
        outside = (y[:, None] >= heights) | (x >= widths)
        return dict(inputs=batch.masked_fill_(outside, self.pad_value), data_samples=samples)
