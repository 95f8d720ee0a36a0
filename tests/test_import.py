"""What happens as the package is imported."""

import os
import subprocess
import sys

# yapf renames its small cache file before it flushes it. This widens that gap, and announces it.
SLOW_WRITER = """
import os, time
def rename(source, target, rename=os.rename):
    rename(source, target)
    if not os.path.getsize(target):
        print("unfinished", flush=True)
        time.sleep(1.5)
os.rename = rename
import reppoints_plugin
"""


def test_a_second_process_does_not_read_a_cache_that_the_first_is_writing(tmp_path):
    settings = dict(env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, text=True)
    first = [sys.executable, "-c", SLOW_WRITER]
    with subprocess.Popen(first, stdout=subprocess.PIPE, **settings) as writer:
        writer.stdout.readline()
        second = [sys.executable, "-c", "import reppoints_plugin"]
        result = subprocess.run(second, capture_output=True, **settings)
    assert (writer.returncode, result.returncode) == (0, 0), result.stderr
