"""Timing, peak memory and a description of the machine."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """The wall time of one call."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def seconds_and_peak(work: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """One call's wall time, and the most memory that it added, in MiB (on a CPU, by Linux)."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return seconds(work, device), (torch.cuda.max_memory_allocated() - before) / 2**20
    ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier work freed would go uncounted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    return seconds(work, device), (_resident("VmHWM") - before) / 2**10


def _resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """How many times as fast ours was: the median over runs that took turns, and their range."""
    each = [first / second for first, second in zip(theirs, ours, strict=True)]
    return f"{statistics.median(each):.2f}x ({min(each):.2f} to {max(each):.2f})"


def machine(device: torch.device) -> str:
    """The hardware and the versions behind a figure."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = f"{next(iter(names), 'CPU')}, {torch.get_num_threads()} threads"
    return f"{name}, torch {torch.__version__}"
