from data.exports import write, write_images

from reppoints_plugin.data.check import check_data
from reppoints_plugin.data.sets import Split, read_named
from reppoints_plugin.data.sheet import pick_samples


def test_rarest_class_is_shown_first_with_its_boxes_scaled_like_the_image(tmp_path):
    report = check_data(
        {"val": Split(read_named(write(tmp_path / "a.json"), write_images(tmp_path)))}
    )
    (sample,) = pick_samples(report, count=1)
    assert (sample.caption, sample.image.shape) == ("val: b.png", (400, 300, 3))
    # 64 pixels become 400, so (20, 40, 40, 60) grows 6.25 times.
    assert sample.boxes[sample.labels == 2].tolist() == [[125, 250, 250, 375]]
