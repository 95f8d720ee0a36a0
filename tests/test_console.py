import os
import platform
import subprocess
import sys

import pytest

from reppoints_plugin.console import tidy_console


@pytest.mark.parametrize("early", [True, False])
def test_stdout_may_become_a_pipe_at_any_time(tmp_path, monkeypatch, early):
    reading, writing = os.pipe()
    with (tmp_path / "log").open("w", encoding="ascii") as log, open(reading, "rb") as pipe:
        monkeypatch.setattr(sys, "stdout", log)
        if early:
            os.dup2(writing, log.fileno())
        with tidy_console():
            os.dup2(writing, log.fileno())
            print("\u9c7c", flush=True)
        os.close(writing)
        assert pipe.readline() == b"\\u9c7c\n"
        assert log.errors == "strict"


COUNT_PAGE_FAULTS = """
import resource, sys
from reppoints_plugin.console import keep_freed_memory
if sys.argv[1] == "keep":
    keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(64)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries are left alone")
def test_freed_memory_is_used_again_without_page_faults():
    kept, returned = (
        int(subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS, mode]))
        for mode in ("keep", "return")
    )
    assert 10 * kept < returned
