import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.structures import InstanceData

from reppoints_plugin import Detector
from reppoints_plugin.errors import UserError
from reppoints_plugin.geometry import paired_iou
from reppoints_plugin.inference.torch_backend import TorchBackend
from reppoints_plugin.inference.tta import TTAModel, tta_pipeline
from reppoints_plugin.settings import Settings

STEPS = [
    dict(type="mmdet.Resize", scale=(80, 40), keep_ratio=True),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",)),
]


def views_of(config):
    steps = tta_pipeline(STEPS, Config(config), Settings(flip=config.get("flip", True)))
    packed = Compose(steps)(dict(img=np.zeros((10, 20, 3), np.uint8)))
    return [(view.img_shape, view.flip) for view in packed["data_samples"]]


@pytest.mark.usefixtures("loaded")
def test_views_are_three_scales_unless_the_config_lists_its_own():
    shapes = [(30, 60), (40, 80), (50, 100)]
    assert views_of({}) == [(shape, flip) for shape in shapes for flip in (False, True)]
    assert views_of(dict(tta_scales=[[90, 16]])) == [((16, 32), False), ((16, 32), True)]


@pytest.mark.usefixtures("loaded")
def test_a_model_that_never_saw_a_mirrored_image_gets_no_mirrored_view():
    assert views_of(dict(flip=False)) == [((30, 60), False), ((40, 80), False), ((50, 100), False)]


@pytest.mark.parametrize("scales", [[], [0.5, 1.0], (1333, 800), [(0, 800)]])
def test_scales_that_are_not_sizes_are_refused(scales):
    with pytest.raises(UserError, match=r"tta_scales is .* pairs"):
        tta_pipeline(STEPS, Config(dict(tta_scales=scales)), Settings())


def test_a_pipeline_without_a_resize_is_refused():
    with pytest.raises(UserError, match="exactly one Resize"):
        tta_pipeline(STEPS[1:], Config({}), Settings())


def view(flip, *scored_boxes):
    rows = torch.tensor(scored_boxes)
    points = rows[:, 1:].reshape(-1, 2, 2)
    sample = DetDataSample(metainfo=dict(flip=flip, ori_shape=(60, 100)))
    sample.pred_instances = InstanceData(
        scores=rows[:, 0],
        labels=torch.zeros(len(rows), dtype=torch.long),
        bboxes=rows[:, 1:],
        points=points,
        initial_points=points + 1,
        cells=points[:, 0] + 2,
    )
    return sample


def merged_from(loaded, *views, **test_cfg):
    loaded.model.bbox_head.transform_method = "exact_minmax"
    loaded.model.final_test_cfg.update(test_cfg)
    return TTAModel(loaded.model).merge_preds([list(views)])[0].pred_instances


def test_flipped_candidates_are_mapped_back_and_vote_with_the_others(loaded):
    plain = view(False, [0.6, 11, 20, 31, 50], [0.5, 70, 0, 90, 10], [0.4, 12, 20, 32, 50])
    merged = merged_from(loaded, plain, view(True, [0.9, 70, 20, 90, 50]))
    np.testing.assert_allclose(merged.scores, [(0.6 + 0.9) / 2, 0.5 / 2])
    np.testing.assert_allclose(merged.bboxes, [[10.4, 20, 30.4, 50], [70, 0, 90, 10]], rtol=1e-6)
    # The first point is still the top-left corner.
    np.testing.assert_allclose(merged.points[0], [[10.4, 20], [30.4, 50]], rtol=1e-6)
    assert merged.initial_points[0].tolist() == [[9, 21], [29, 51]]
    assert merged.cells.tolist() == [[28, 22], [72, 2]]


def test_a_candidate_votes_for_one_detection_and_agreement_outranks_confidence(loaded):
    first = view(False, [0.9, 60, 0, 80, 10], [0.8, 0, 0, 20, 10], [0.2, 8, 0, 28, 10])
    between = view(False, [0.6, 4, 0, 24, 10])
    merged = merged_from(loaded, first, between, nms=dict(type="nms", iou_threshold=0.5))
    np.testing.assert_allclose(merged.scores, [0.7, 0.45, 0.1], rtol=1e-6)
    assert merged.bboxes[1:, 0].tolist() == pytest.approx([60, 8])


def test_what_soft_nms_keeps_survives_the_vote_as_it_is(loaded):
    crowded = view(False, [0.9, 0, 0, 20, 10], [0.8, 0, 0, 16, 10])
    merged = merged_from(loaded, crowded, nms=dict(type="soft_nms", iou_threshold=0.5))
    np.testing.assert_allclose(merged.scores, [0.9, 0.8 * (1 - 0.8)], rtol=1e-5)
    np.testing.assert_allclose(merged.bboxes, [[0, 0, 20, 10], [0, 0, 16, 10]], rtol=1e-6)


def test_a_mirrored_image_gives_mirrored_points(loaded, photo):
    loaded.config.tta_scales = [(150, 90)]
    detector = Detector(TorchBackend(loaded, tta=True), score_thr=0.05)
    plain, mirrored = detector([photo(150, 90), photo(150, 90)[:, ::-1]])
    np.testing.assert_allclose(plain.scores[:5], mirrored.scores[:5], atol=1e-6)
    expected = loaded.model.bbox_head.converter.mirror(torch.tensor(plain.points[:5]), 150)
    np.testing.assert_allclose(mirrored.points[:5], expected, atol=1e-3)


def test_the_views_are_suppressed_once_and_last(loaded):
    nms, model = loaded.model.final_test_cfg.nms, TTAModel(loaded.model)
    assert (model.module.final_test_cfg.nms, model.final_test_cfg.nms) == (None, nms)


def test_the_results_are_not_indexed_with_a_tensor_which_mmengine_refuses_on_mps(
    loaded, photo, monkeypatch
):
    monkeypatch.setattr("mmengine.structures.instance_data.IndexType", str | slice | np.ndarray)
    loaded.config.tta_scales = [(150, 90)]
    assert len(Detector(TorchBackend(loaded, tta=True), score_thr=0.05)(photo(150, 90))) > 0


def test_the_views_of_an_oriented_model_vote_on_rectangles(oriented, photo):
    oriented.config.tta_scales = [(150, 90)]
    detector = Detector(TorchBackend(oriented, tta=True), score_thr=0.05)
    plain, mirrored = detector([photo(150, 90), photo(150, 90)[:, ::-1]])
    np.testing.assert_allclose(plain.scores[:5], mirrored.scores[:5], atol=1e-5)
    expected = mirrored.corners[:5] * [-1, 1] + [150, 0]
    assert paired_iou(plain.corners[:5].reshape(5, 8), expected.reshape(5, 8)).min() > 0.99
    hulls = np.hstack([plain.corners.min(axis=1), plain.corners.max(axis=1)])
    np.testing.assert_allclose(plain.boxes, hulls.clip(0, [150, 90, 150, 90]), atol=1e-3)
