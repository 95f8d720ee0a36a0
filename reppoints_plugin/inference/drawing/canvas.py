"""An anti-aliased drawing surface over an image. Positions are (x, y), in pixels, y downwards."""

from functools import lru_cache

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image

Colour = tuple[float, float, float, float]  # red, green, blue and opacity, from 0 to 1

DOT = Path.unit_circle()
SQUARE = Path.unit_rectangle().transformed(Affine2D().translate(-0.5, -0.5).scale(2))


class Canvas:
    """matplotlib's renderer without a figure, so that it needs no display and resamples nothing."""

    def __init__(self, image: np.ndarray) -> None:
        self.height, self.width = image.shape[:2]
        # At 72 dots an inch, the renderer's typographic points are pixels.
        self._renderer = RendererAgg(self.width, self.height, dpi=72)
        self._pixels = np.asarray(self._renderer.buffer_rgba())
        self._pixels[..., :3] = image
        self._pixels[..., 3] = 255
        self._y_down = Affine2D().scale(1, -1).translate(0, self.height)

    def outline(self, box: np.ndarray, colour: Colour, width: float) -> None:
        self._renderer.draw_path(self._pen(colour, width), _rectangle(box), self._y_down)

    def fill(self, box: np.ndarray, colour: Colour) -> None:
        self._renderer.draw_path(self._pen(colour, 0), _rectangle(box), self._y_down, colour)

    def lines(self, starts: np.ndarray, ends: np.ndarray, colour: Colour, width: float) -> None:
        """Join each of `starts` (M, 2), or one start (2,), to its own one of `ends` (M, 2)."""
        vertices = np.stack(np.broadcast_arrays(starts, ends), axis=1).reshape(-1, 2)
        path = Path(vertices, [Path.MOVETO, Path.LINETO] * len(ends))
        self._renderer.draw_path(self._pen(colour, width), path, self._y_down)

    def marks(
        self, centres: np.ndarray, shape: Path, radius: float, colour: Colour, rim: Colour
    ) -> None:
        """Put a filled `shape` with a thin rim at each of `centres` (M, 2)."""
        pen = self._pen(rim, radius / 3)
        pen.set_snap(False)
        # One path a mark: the renderer's own markers are rounded to whole pixels.
        for x, y in centres:
            place = Affine2D.from_values(radius, 0, 0, radius, x, self.height - y)
            self._renderer.draw_path(pen, shape, place, colour)

    def text(
        self, x: float, baseline: float, text: str, font_file: str, size: int, colour: Colour
    ) -> None:
        font = FontProperties(fname=font_file, size=size)
        self._renderer.draw_text(self._pen(colour, 0), x, baseline, text, font, 0, ismath=False)

    def picture(self) -> Image.Image:
        return Image.fromarray(self._pixels).convert("RGB")

    def _pen(self, colour: Colour, width: float) -> GraphicsContextBase:
        pen = self._renderer.new_gc()
        pen.set_foreground(colour, isRGBA=True)
        pen.set_linewidth(width)
        pen.set_joinstyle("miter")
        return pen


@lru_cache(maxsize=4096)
def text_width(text: str, font_file: str, size: int) -> float:
    font = FontProperties(fname=font_file, size=size)
    return RendererAgg(1, 1, dpi=72).get_text_width_height_descent(text, font, ismath=False)[0]


def _rectangle(box: np.ndarray) -> Path:
    x1, y1, x2, y2 = box
    return Path([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)], closed=True)
