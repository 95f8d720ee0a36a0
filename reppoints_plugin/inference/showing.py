"""Pictures of the detections while a split is scored: in a folder, or in a window."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import UserError
from .inputs import common_folder
from .pictures import check_targets, plan_pictures, save_picture
from .results import Detections

_WINDOW = "reppoints"


class PictureFolder:
    """Saves each picture under `folder`, with the same subfolders as the `images`."""

    def __init__(self, folder: str | Path, images: Iterable[Path]) -> None:
        # Every picture is named at once, so that all processes of a run agree on the names.
        paths = sorted(set(images))
        root = common_folder(path.parent for path in paths)
        self._targets = plan_pictures(dict.fromkeys(paths, "image"), root, Path(folder))
        check_targets(self._targets.values(), paths, "test")

    def __call__(self, image: Path, found: Detections) -> None:
        save_picture(found.draw(), self._targets[image], "test")


class Window:
    """Shows each picture for `wait_time` seconds or, with 0, until its window is closed."""

    def __init__(self, wait_time: float) -> None:
        from matplotlib import pyplot

        self._pyplot, self._wait_time = pyplot, wait_time
        # Without a display, matplotlib draws only to files, and shows nothing.
        if pyplot.figure(_WINDOW).canvas.required_interactive_framework is None:
            self.close()
            raise UserError(
                "--show needs a window, but there is no display, or Python has neither Tk nor Qt. "
                "Use --show-dir DIR to save the pictures instead."
            )

    def __call__(self, image: Path, found: Detections) -> None:
        figure = self._pyplot.figure(_WINDOW, clear=True)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.imshow(found.draw())
        if figure.canvas.manager is not None:
            figure.canvas.manager.set_window_title(image.name)
        if self._wait_time > 0:
            self._pyplot.pause(self._wait_time)
        else:
            self._pyplot.show(block=True)

    def close(self) -> None:
        self._pyplot.close(_WINDOW)
