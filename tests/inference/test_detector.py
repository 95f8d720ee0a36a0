from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image
from torch.profiler import profile

from reppoints_plugin import Detector
from reppoints_plugin.errors import UserError
from reppoints_plugin.geometry import hulls, paired_iou
from reppoints_plugin.inference.ahead import THREADS
from reppoints_plugin.inference.torch_backend import TorchBackend


def assert_same(one, other):
    assert len(one) == len(other) > 0
    # Scores that are nearly tied may swap places when the arithmetic is batched.
    order, other_order = (np.lexsort((*r.cells.T, r.boxes[:, 0], r.labels)) for r in (one, other))
    for field in ("labels", "scores", "boxes", "points", "initial_points", "cells"):
        values, other_values = getattr(one, field)[order], getattr(other, field)[other_order]
        np.testing.assert_allclose(values, other_values, rtol=1e-4, atol=1e-3)


def test_loading_and_calling_are_quiet_and_give_numpy_arrays(checkpoint, photo, capfd):
    result = Detector.load(checkpoint, score_thr=0.05)(photo(150, 90))
    count = len(result)
    assert count > 0
    assert (result.boxes.shape, result.points.shape) == ((count, 4), (count, 9, 2))
    assert result.names == [("disc", "square", "triangle")[label] for label in result.labels]
    assert (np.diff(result.scores) <= 0).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("tta", [False, True])
@pytest.mark.parametrize("size", [(301, 173), (57, 131), (16, 16), (2000, 20)])
def test_points_convert_to_their_box_in_the_original_image(
    make_detector, loaded, photo, assert_points_give_boxes, size, tta
):
    result = make_detector(tta=tta)(photo(*size))
    assert_points_give_boxes(loaded.model.bbox_head, result.points, result.boxes, *size)


def test_results_follow_the_size_of_the_original(loaded, photo):
    resize = next(s for s in loaded.config.test_dataloader.dataset.pipeline if "scale" in s)
    resize.update(scale=(120, 72))
    detector = Detector(TorchBackend(loaded), score_thr=0.05)
    image = photo(120, 72)
    # Halving this one gives the model the very same pixels.
    small, large = detector([image, image.repeat(2, axis=0).repeat(2, axis=1)])
    assert len(small) > 0
    for field in ("boxes", "points", "initial_points", "cells"):
        np.testing.assert_allclose(getattr(large, field), 2 * getattr(small, field), atol=1e-3)


def test_every_kind_of_input_gives_the_same_result(
    make_detector, photo, save_on_its_side, tmp_path
):
    array = photo(150, 90)
    turned = save_on_its_side(array, tmp_path / "turned.png")
    detector = make_detector()
    with Image.open(turned) as opened:
        results = detector([turned, str(turned), opened, Image.fromarray(array).convert("RGBA")])
    for result in results:
        assert_same(result, detector(array))
    assert detector([]) == []


def test_result_equals_that_of_the_test_pipeline(make_detector, loaded, photo, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(photo(150, 90)).save(path)
    packed = Compose(loaded.config.test_dataloader.dataset.pipeline)(
        dict(img_path=path, instances=[])
    )
    expected = loaded.model.test_step(pseudo_collate([packed]))[0].pred_instances.numpy()
    result = make_detector(score_thr=loaded.model.final_test_cfg.score_thr)(path)
    assert len(result) > 0
    np.testing.assert_allclose(result.boxes, expected.bboxes, atol=1e-3)


@pytest.mark.parametrize("tta", [False, True])
def test_result_is_the_same_alone_and_among_other_sizes(make_detector, photo, tta):
    sizes = [(200, 100), (90, 160), (200, 99), (120, 120)]
    images = [photo(*size, seed) for seed, size in enumerate(sizes)]
    detector = make_detector(batch_size=3, tta=tta)
    batches = []
    backbone = (detector.model.module if tta else detector.model).backbone
    backbone.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    for image, among in zip(images, detector(images), strict=True):
        assert_same(among, detector(image))
    assert max(batches) == 2


def test_stream_reads_files_a_bounded_way_ahead_and_arrays_not_at_all(
    make_detector, photo, tmp_path
):
    Image.fromarray(photo(64, 48)).save(tmp_path / "a.png")
    for image, drawn in [(photo(64, 48), 2), (tmp_path / "a.png", 2 + 2 + THREADS)]:
        images = iter([image] * 30)
        next(make_detector(batch_size=2).stream(images))
        assert len(list(images)) == 30 - drawn


@pytest.mark.parametrize("tta", [False, True])
def test_preparing_gives_torch_no_pixels_to_move(make_detector, photo, tta):
    detector = make_detector(tta=tta)
    with profile() as seen:
        detector.prepare(photo(64, 48))
    assert "aten::copy_" not in {event.key for event in seen.key_averages()}


def test_stream_takes_frames_that_share_one_buffer(make_detector, photo):
    def camera():
        buffer = np.empty((48, 64, 3), np.uint8)
        for seed in range(5):
            buffer[:] = photo(64, 48, seed)
            yield buffer

    detector = make_detector(batch_size=3)
    for seed, result in enumerate(list(detector.stream(camera()))):
        np.testing.assert_array_equal(result.image, photo(64, 48, seed))
        assert_same(result, detector(photo(64, 48, seed)))


def test_stream_takes_a_video_or_one_image_and_a_call_points_to_it(make_detector, photo, tmp_path):
    video = tmp_path / "clip.mp4"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 48))
    for seed in range(3):
        writer.write(photo(64, 48, seed))
    writer.release()
    Image.fromarray(photo(64, 48)).save(tmp_path / "a.png")
    detector = make_detector()
    for source, count in [(str(video), 3), (str(tmp_path / "a.png"), 1), (photo(64, 48), 1)]:
        assert [result.image.shape for result in detector.stream(source)] == [(48, 64, 3)] * count
    assert [result.frame for result in detector.stream(video, every=2)] == [0, 2]
    assert len(list(detector.stream([photo(64, 48)] * 5, every=2))) == 3
    with pytest.raises(UserError, match=r"clip\.mp4 is a video or a URL\. Detector\.stream"):
        detector(video)
    for call in (detector, lambda folder: next(detector.stream(folder))):
        with pytest.raises(UserError, match="is a folder"):
            call(str(tmp_path))


@pytest.mark.parametrize(
    ("stored", "given", "used"), [(None, None, 0.3), (0.42, None, 0.42), (0.42, 0, 0), (0, None, 0)]
)
def test_threshold_is_the_given_one_or_else_the_stored_one(loaded, stored, given, used):
    loaded = loaded._replace(settings=replace(loaded.settings, score_thr=stored))
    assert Detector(TorchBackend(loaded), given).score_thr == used


def test_threshold_of_a_call_holds_for_that_call_only(make_detector, photo):
    detector, image = make_detector(), photo(150, 90)
    scores = detector(image).scores
    assert len(detector(image, score_thr=float(scores[2]))) == (scores > scores[2]).sum()
    assert len(detector([image], score_thr=1)[0]) == 0
    assert len(detector(image)) == len(scores)


def test_size_is_the_checkpoints_unless_given(checkpoint, photo):
    assert Detector.load(checkpoint).size == (128, 128)
    detector = Detector.load(checkpoint, size=(64, 192))
    assert detector.size == (192, 64)
    assert detector.prepare(photo(300, 100)).packed["inputs"].shape == (3, 64, 192)


def test_mixed_precision_gives_nearly_the_same_float32_results(checkpoint, photo):
    full, mixed = (Detector.load(checkpoint, amp=amp)(photo(150, 90)) for amp in (False, True))
    assert mixed.boxes.dtype == mixed.scores.dtype == np.float32
    assert 0 < abs(mixed.scores[0] - full.scores[0]) < 0.05


@pytest.mark.parametrize("tta", [False, True])
def test_threshold_replaces_that_of_the_config_and_can_be_changed(loaded, photo, tta):
    loaded.model.final_test_cfg.score_thr = 1.0
    detector = Detector(TorchBackend(loaded, tta), score_thr=0.01)
    scores = detector(photo(150, 90)).scores
    assert len(scores) > 2
    detector.score_thr = float(scores[2])
    np.testing.assert_array_equal(detector(photo(150, 90)).scores, scores[scores > scores[2]])


@pytest.mark.parametrize("tta", [False, True])
def test_no_detections_keep_their_shapes(make_detector, photo, tta):
    result = make_detector(score_thr=1, tta=tta)(photo(400, 90))
    assert (result.boxes.shape, result.points.shape, result.names) == ((0, 4), (0, 9, 2), [])
    np.testing.assert_array_equal(result.draw(trace=True), photo(400, 90))


def test_bad_input_is_explained(make_detector):
    detector = make_detector()
    for image, message in [
        (np.zeros((40, 60, 3), np.float32), "type float32.*uint8"),
        (np.zeros((3, 40, 60), np.uint8), r"shape \(3, 40, 60\)"),
        (np.zeros((0, 60, 3), np.uint8), r"shape \(0, 60, 3\)"),
        (None, "NoneType.*Give a path"),
        ("missing.jpg", "missing.jpg: there is no such image"),
    ]:
        with pytest.raises(UserError, match=message):
            detector(image)
    with pytest.raises(UserError, match=r"threshold is 30.*0 to 1"):
        detector.score_thr = 30
    with pytest.raises(UserError, match="batch_size cannot be 0"):
        make_detector(batch_size=0)


def test_an_oriented_model_gives_rectangles_of_its_points_that_hardly_overlap(oriented, photo):
    found = Detector(TorchBackend(oriented), score_thr=0.05)(photo(151, 90))
    boxes = found.corners.reshape(-1, 8)
    assert len(boxes) > 5
    converted = oriented.model.bbox_head.to_boxes(torch.tensor(found.points))
    np.testing.assert_allclose(converted, boxes, atol=1e-3)
    np.testing.assert_allclose(found.boxes, hulls(boxes).clip(0, [151, 90] * 2), atol=1e-3)
    overlaps = paired_iou(boxes[:, None], boxes) * (found.labels[:, None] == found.labels)
    assert 0 < np.triu(overlaps, 1).max() <= oriented.config.model.test_cfg.nms.iou_threshold


def test_a_strip_that_resizing_would_erase_gives_boxes_within_it(make_detector, photo):
    found = make_detector()(photo(9000, 2))
    assert len(found) > 0 and (found.boxes <= [9000, 2, 9000, 2]).all()


@pytest.mark.parametrize("tile", [0, 64])
def test_a_limit_that_is_reached_is_named(make_detector, photo, tile):
    few, many = (make_detector(max_det=n, tile=tile)(photo(150, 90)) for n in (3, 5000))
    assert (few.limit_reached, many.limit_reached) == (True, False)
    assert len(many) > 100 and (tile or len(few) == 3)
    assert not make_detector(0.99, max_det=3, tile=tile)(photo(150, 90)).limit_reached


def test_classes_and_iou_choose_among_the_detections(make_detector, photo):
    image = photo(150, 90)
    found = make_detector(max_det=5000)(image)
    discs = make_detector(max_det=5000, classes=["Disc"])(image)
    np.testing.assert_array_equal(discs.boxes, found[found.names == "disc"].boxes)
    assert 0 < len(discs) < len(found) > len(make_detector(max_det=5000, iou=0.05)(image))
    with pytest.raises(UserError, match="The model has no class 'cow'"):
        make_detector(classes=["cow"])
