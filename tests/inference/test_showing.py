import json

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from reppoints_plugin.cli import main
from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.showing import Window


@pytest.fixture
def data(tmp_path, photo, save_on_its_side):
    """Two turned images of one name. The first is labelled upright, the second on its side."""
    sizes = {"day/a.png": (330, 200), "night/a.png": (200, 330)}
    images, annotations = [], []
    for number, (name, (width, height)) in enumerate(sizes.items(), start=1):
        (tmp_path / "data/images" / name).parent.mkdir(parents=True)
        save_on_its_side(photo(330, 200), tmp_path / "data/images" / name)
        images.append(dict(id=number, file_name=name, width=width, height=height))
        annotations.append(dict(id=number, image_id=number, category_id=1, bbox=[9, 20, 70, 50]))
    categories = [dict(id=i, name=n) for i, n in enumerate(["disc", "square", "triangle"], 1)]
    (tmp_path / "data/annotations").mkdir()
    for split in ("train", "val"):
        content = dict(images=images, annotations=annotations, categories=categories)
        (tmp_path / f"data/annotations/{split}.json").write_text(json.dumps(content))
    return tmp_path / "data"


def test_show_dir_draws_each_image_as_the_model_saw_it_also_with_tta(checkpoint, data, tmp_path):
    folders = ["--data", data, "--work-dir", tmp_path / "work", "--show-dir", tmp_path / "drawn"]
    assert main(["test", str(checkpoint), "--tta", *map(str, folders)]) == 0
    for name, size in [("day/a.png", (330, 200)), ("night/a.png", (200, 330))]:
        with Image.open(tmp_path / "drawn" / name) as picture:
            assert picture.size == size
    assert json.loads((tmp_path / "work/predictions.json").read_text())[0]["points"]


def test_show_dir_replaces_its_own_pictures_but_not_the_users(checkpoint, data, tmp_path, capsys):
    folders = ["--data", data, "--work-dir", tmp_path / "work", "--show-dir", tmp_path / "drawn"]
    command = ["test", str(checkpoint), *map(str, folders)]
    assert main(command) == main(command) == 0
    (tmp_path / "drawn/night/a.png").write_bytes(b"the user's photo")
    assert main(command) == 2
    assert "night/a.png: this file would be replaced" in capsys.readouterr().err
    assert (tmp_path / "drawn/night/a.png").read_bytes() == b"the user's photo"


def test_show_without_a_display_points_to_show_dir():
    pyplot.switch_backend("agg")
    with pytest.raises(UserError, match=r"no display.*--show-dir"):
        Window(2)


def test_show_puts_the_drawn_picture_in_a_window(make_detector, photo, tmp_path, monkeypatch):
    pyplot.switch_backend("agg")
    shown = []
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "tk")
    monkeypatch.setattr(pyplot, "pause", lambda s: shown.append((s, pyplot.gca().images[0])))
    Image.fromarray(photo(330, 200)).save(tmp_path / "a.png")
    detector = make_detector()
    result = detector(tmp_path / "a.png")
    window = Window(wait_time=3)
    window(tmp_path / "a.png", result)
    window.close()
    ((seconds, image),) = shown
    assert seconds == 3 and len(result) > 0
    np.testing.assert_array_equal(image.get_array(), result.draw())
    assert not pyplot.fignum_exists("reppoints")
