"""Run `reppoints ARGUMENTS` whole, and again under twenty SIGKILLs. Forking spares the imports.

Usage: kill_and_resume.py ROOT ARGUMENTS..., where the argument FOLDER stands for the work folder.
"""

import json
import os
import random
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import torch

from reppoints_plugin.cli import main
from reppoints_plugin.engine.train_loop import TrainLoop

root, *arguments = sys.argv[1:]


def command(name):
    return [str(Path(root, name)) if word == "FOLDER" else word for word in arguments]


def run(name, arm=lambda: None):
    if (child := os.fork()) == 0:
        arm()
        os._exit(main(command(name)))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_while_saving(share):
    """Die with a share of a checkpoint written."""

    def cut_short(descriptor):
        size = os.fstat(descriptor).st_size
        if size > 100_000:
            os.ftruncate(descriptor, int(size * share))
            die()

    os.fsync = cut_short


def kill_while_training(steps, delay):
    """Die a moment after some steps, and at the latest before the next one."""
    step, done = TrainLoop._step, []

    def timed(loop, *args):
        if len(done) > steps or loop.iter == loop.max_iters - 1:
            die()
        if len(done) == steps:
            threading.Timer(delay, die).start()
        done.append(None)
        return step(loop, *args)

    TrainLoop._step = timed


assert main(command("whole")) == 0  # here, so that the children inherit every import
draw, kills, folder = random.Random(0), [], Path(root, "killed")
for number in range(20):
    last = folder / "last.pth"
    epoch = torch.load(last)["meta"]["epoch"] if last.exists() else 0
    if number % 3 == 0:
        status = run("killed", partial(kill_while_saving, draw.random()))
    else:
        status = run("killed", partial(kill_while_training, draw.randrange(7), draw.random() / 5))
    assert status == -signal.SIGKILL, status
    kills.append(dict(resumed_from=epoch, while_saving=any(folder.glob(".*.partial"))))
assert run("killed") == 0
Path(root, "kills.json").write_text(json.dumps(kills))
