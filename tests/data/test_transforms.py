import mmcv
import numpy as np
import pytest
from data.exports import save_with_exif, write_images
from mmdet.apis import DetInferencer
from mmengine import Config, DefaultScope
from numpy.testing import assert_equal

from reppoints_plugin.data.transforms import LoadImageFromFile
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize("to_float32", [False, True])
def test_results_equal_those_of_mmcv(tmp_path, to_float32):
    path = str(write_images(tmp_path) / "a.png")
    ours, theirs = (
        load(to_float32=to_float32, backend_args=None)({"img_path": path})
        for load in (LoadImageFromFile, mmcv.LoadImageFromFile)
    )
    assert_equal(ours, theirs)
    assert ours["img"].dtype == theirs["img"].dtype


def test_bad_file_is_refused_unless_it_may_be_skipped(tmp_path):
    results = {"img_path": tmp_path / "gone.png"}
    assert LoadImageFromFile(ignore_empty=True)(results) is None
    with pytest.raises(UserError, match="no such image"):
        LoadImageFromFile()(results)


@pytest.mark.parametrize(
    "options", [{"color_type": "grayscale"}, {"backend_args": {"backend": "x"}}]
)
def test_option_that_would_be_ignored_is_refused(options):
    with pytest.raises(UserError, match=next(iter(options))):
        LoadImageFromFile(**options)


def test_mmdet_inferencer_uses_this_loader_when_it_is_named_by_scope(tmp_path):
    save_with_exif(tmp_path / "a.png", np.full((4, 6), 200 * 16, np.uint16), 6)
    steps = [dict(type="LoadImageFromFile", _scope_="reppoints_plugin", backend_args=None)]
    config = Config(dict(test_dataloader=dict(dataset=dict(pipeline=steps))))
    with DefaultScope.overwrite_default_scope("mmdet"):
        pipeline = DetInferencer.__new__(DetInferencer)._init_pipeline(config)
    assert_equal(pipeline(str(tmp_path / "a.png"))["img"], np.full((6, 4, 3), 200))
    assert pipeline(np.zeros((5, 7, 3), np.uint8))["ori_shape"] == (5, 7)
