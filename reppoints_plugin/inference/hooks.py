"""Pictures of the detections during a test run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from mmdet.structures import DetDataSample
from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from ..data.images import read_image
from ..errors import UserError
from ..registry import HOOKS
from .adapters import from_instances
from .drawing import draw
from .inputs import common_folder
from .merge import select
from .pictures import check_targets, plan_pictures, save_picture

_WINDOW = "reppoints"


@HOOKS.register_module()
class DrawHook(Hook):
    """Draws each test image as `reppoints predict` does.

    Args:
        out_dir: Save the pictures here, laid out as the images are in their own folder.
        show: Show the pictures in a window.
        wait_time: Seconds that each picture is shown. With 0, until its window is closed.
        score_thr: Draw the detections that score above this.
    """

    def __init__(
        self,
        out_dir: str | Path | None = None,
        show: bool = False,
        wait_time: float = 2,
        score_thr: float = 0.3,
    ) -> None:
        if show and not _can_open_windows():
            raise UserError(
                "--show needs a window, but there is no display, or Python has neither Tk nor Qt. "
                "Use --show-dir DIR to save the pictures instead."
            )
        self.out_dir = None if out_dir is None else Path(out_dir)
        self.show = show
        self.wait_time = wait_time
        self.score_thr = score_thr
        self._classes: tuple[str, ...] = ()
        self._targets: dict[Path, Path] = {}

    def before_test(self, runner: Runner) -> None:
        """Name every picture at once, so that all processes of a run agree on the names."""
        dataset = runner.test_dataloader.dataset
        self._classes = tuple(dataset.metainfo["classes"])
        if self.out_dir is not None:
            paths = {Path(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset))}
            root = common_folder(path.parent for path in paths)
            self._targets = plan_pictures(dict.fromkeys(sorted(paths), "image"), root, self.out_dir)
            check_targets(self._targets.values(), paths, "test")
            barrier()  # The check clears away drafts, so no process may have begun one.

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence[DetDataSample] = (),
    ) -> None:
        for sample in outputs:
            path = Path(sample.img_path)
            # The size says whether the model saw the image turned by its EXIF tag, or raw.
            image = read_image(path, stated_size=sample.ori_shape[1::-1])
            found = from_instances(sample.pred_instances)
            found = select(found, found["scores"] > self.score_thr)
            points = found.get("points")  # mmdet's own heads give none
            picture = draw(
                image, found["boxes"], found["labels"], self._classes, found["scores"], points
            )
            if self.out_dir is not None:
                save_picture(picture, self._targets[path], "test")
            if self.show:
                self._show(picture, path.name)

    def after_test(self, runner: Runner) -> None:
        if self.show:
            pyplot.close(_WINDOW)

    def _show(self, picture: Image.Image, title: str) -> None:
        figure = pyplot.figure(_WINDOW, clear=True)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.imshow(picture)
        if figure.canvas.manager is not None:
            figure.canvas.manager.set_window_title(title)
        if self.wait_time > 0:
            pyplot.pause(self.wait_time)
        else:
            pyplot.show(block=True)


def _can_open_windows() -> bool:
    # Without a display, matplotlib falls back on drawing to files, and shows nothing.
    figure = pyplot.figure()
    toolkit = figure.canvas.required_interactive_framework  # Closing the figure resets this.
    pyplot.close(figure)
    return toolkit is not None
