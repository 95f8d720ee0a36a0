"""Screen output, signals and memory settings for the commands, `train` and `evaluate`."""

import ctypes
import io
import os
import platform
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")  # as torchrun, Slurm and MPI set it
HANGUP: int | None = getattr(signal, "SIGHUP", None)  # Windows has none


def is_first_process() -> bool:
    """Whether this process is alone, or is the first that a launcher started."""
    return next((os.environ[name] for name in _RANKS if name in os.environ), "0") == "0"


def announce(*lines: str) -> None:
    """Print the lines that are not empty, from the first process of a launch only."""
    if is_first_process() and any(lines):
        print("\n".join(filter(None, lines)), flush=True)


def keep_freed_memory() -> None:
    """Let this process reuse freed memory, instead of returning it to the system.

    By default, glibc gives large tensors new pages, which costs a small model a third of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from <malloc.h>
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)  # the largest that glibc accepts


def stop_signals() -> list[int]:
    """SIGTERM, and the SIGHUP of a closed terminal unless it is ignored, as under `nohup`."""
    if HANGUP is None or signal.getsignal(HANGUP) == signal.SIG_IGN:
        return [signal.SIGTERM]
    return [signal.SIGTERM, HANGUP]


@contextmanager
def handling_signals(handler: Callable[[int, object], None], *numbers: int) -> Iterator[None]:
    """Within the block, call `handler` for these signals. Only the main thread gets signals."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def tidy_console() -> Iterator[None]:
    """Within the block, hide the libraries' warnings, and escape what stdout cannot encode."""
    with warnings.catch_warnings(), ExitStack() as stack:
        # mmdet and mmengine predate today's torch; users can do nothing about these.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"mm(det|cv|engine)\.")
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        warnings.filterwarnings("ignore", "IProgress not found")  # for a bar that we do not use
        if isinstance(sys.stdout, io.TextIOWrapper):
            stack.callback(_set_errors, sys.stdout, sys.stdout.errors)
            _set_errors(sys.stdout, "backslashreplace")
        yield


def _set_errors(stream: io.TextIOWrapper, errors: str | None) -> None:
    # This applies the setting and then seeks, which fails if a tool captures the output in a pipe.
    with suppress(OSError):
        stream.reconfigure(errors=errors)
