"""A run's log. Everything goes to a file, and only warnings go to the screen."""

import logging
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import RuntimeInfoHook
from mmengine.logging import MMLogger
from mmengine.logging.logger import MMFormatter
from mmengine.visualization import Visualizer

from ..config.text import to_plain
from ..urls import without_secrets


class _LogFile:
    """A stream that appends in UTF-8, and opens the file only for each write."""

    closed = False  # mmengine's MLflow backend asks this of each handler's stream.

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, text: str) -> None:
        # A full disk is reported once, by the first result that cannot be written.
        with suppress(OSError), self.path.open("ab") as file:
            file.write(text.encode(errors="backslashreplace"))


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), None
    return True


class InfoHook(RuntimeInfoHook):
    """mmengine's hook, but it does not wait for each step's losses. Our loop logs those."""

    def after_train_iter(self, runner: Any, batch_idx: int, **_: Any) -> None:
        """Read nothing."""


def make_logger(name: str, path: Path, level: int | str) -> MMLogger:
    """Create a logger, which is mmengine's current one until `release`."""
    logger = MMLogger.get_instance(name, log_level=level)
    logger.addFilter(_hide_secrets)
    (screen,) = logger.handlers
    screen.setLevel(max(screen.level, logging.WARNING))
    # mmengine warns once for every parameter that the config froze on purpose.
    screen.addFilter(lambda record: "requires_grad=False" not in record.getMessage())
    if dist.is_main_process():
        # mmengine would bypass the filter, and write directly to a `FileHandler`'s stream.
        handler = logging.StreamHandler(_LogFile(path))
        handler.setFormatter(MMFormatter(color=False, datefmt="%Y/%m/%d %H:%M:%S"))
        handler.setLevel(level)
        logger.addHandler(handler)
    logger._log_file = str(path)
    return logger


def hiding_secrets(visualizer: Visualizer) -> Any:
    """Have the backends of `visualizer` store the config without the secrets in its URLs."""
    add_config = visualizer.add_config

    def add_public_config(config: Config) -> None:
        add_config(Config(to_plain(config.to_dict()), format_python_code=False))

    vars(visualizer)["add_config"] = add_public_config
    return visualizer


def make_current(runner: Any) -> None:
    """Make a runner's logger, message hub and visualiser mmengine's current ones."""
    for instances, own in _shared(runner):
        instances[own.instance_name] = own
        instances.move_to_end(own.instance_name)
    # mmengine closes it when all goes well, and `release` always does. A second close would start
    # another MLflow run, so only the first has an effect.
    runner.visualizer.close = cache(partial(type(runner.visualizer).close, runner.visualizer))


def release(runner: Any) -> None:
    """Restore the logger, message hub and visualiser that were current before this runner."""
    for instances, own in _shared(runner):
        instances.pop(own.instance_name, None)
    if hasattr(runner, "visualizer"):
        runner.visualizer.close()


def _shared(runner: Any) -> list[tuple[Any, Any]]:
    """The runner's logger, message hub and visualiser, each with mmengine's table of them."""
    names = ("logger", "message_hub", "visualizer")
    built = [getattr(runner, name) for name in names if hasattr(runner, name)]
    tables = [(own._instance_dict, own) for own in built]
    # A visualiser is listed in its own class's table, and in that of the base class too.
    return tables + [(Visualizer._instance_dict, v) for v in built if isinstance(v, Visualizer)]
