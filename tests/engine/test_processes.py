"""Runs in processes of their own: killed ones, and two under torchrun."""

import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from engine.runs import micro_with
from helpers import assert_same_weights, train_command
from mmengine import Config

from reppoints_plugin.cli import main
from reppoints_plugin.engine import processes
from reppoints_plugin.engine.processes import anywhere, join
from reppoints_plugin.errors import UserError

TOOLS = Path(__file__).parents[2] / "tools"
ENVIRONMENT = dict(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
# Runs a tool, and fails if one of gloo's threads is left when Python shuts down. Such a thread
# aborts the process only now and then. The handler is registered first, so it runs last.
WATCHING_THREADS = """
import atexit, os, pathlib, runpy, sys

@atexit.register
def check():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    if any("gloo_runloop" in name for name in names):
        print("Threads are left:", names, file=sys.stderr, flush=True)
        os._exit(1)

runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_killed_twenty_times_ends_with_the_weights_of_an_unbroken_one(shapes, tmp_path):
    script = Path(__file__).with_name("kill_and_resume.py")
    command = train_command(shapes, "FOLDER", "--epochs", 8, "--resume")
    result = subprocess.run(
        [sys.executable, script, tmp_path, *command],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    kills = json.loads((tmp_path / "kills.json").read_text())
    assert len(kills) == 20
    assert sum(kill["while_saving"] for kill in kills) >= 5
    assert len({kill["resumed_from"] for kill in kills}) >= 4
    assert not list((tmp_path / "killed").glob(".*.partial"))
    for name in ("last.pth", "best.pth"):
        assert_same_weights(tmp_path / "killed" / name, tmp_path / "whole" / name)


def torchrun(tool, *arguments):
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch,
            "--local-addr=127.0.0.1",
            *("--no-python", sys.executable, "-c", WATCHING_THREADS),
            TOOLS / tool,
            *arguments,
        ],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_two_processes_train_and_score_an_odd_set_as_one_does(shapes, checkpoint, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    labels = json.loads((data / "annotations" / "train.json").read_text())
    # With one image each a step, some steps give one process no objects.
    empty = {image["id"] for image in labels["images"][:3]}
    labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] not in empty]
    (data / "annotations" / "train.json").write_text(json.dumps(labels))

    folder = tmp_path / "two"
    options = [
        "train_dataloader.batch_size=1",
        "model.test_cfg.score_thr=0",
        f"load_from={checkpoint}",
    ]
    averaging = "custom_hooks = [dict(type='EMAHook', momentum=0.5, update_buffers=True)]"
    config = micro_with(tmp_path, averaging)
    command = train_command(data, folder, "--launcher", "pytorch", options=options, config=config)
    screen = torchrun("train.py", *command[1:])
    assert screen.count("Trained 2 epochs") == screen.count("epoch 2/2  loss") == 1
    assert len(list(folder.glob("*/*.log"))) == 1

    assert (
        main(["test", str(folder / "last.pth"), "--split", "val", "--work-dir", str(tmp_path)]) == 0
    )
    two, one = (json.loads((f / "metrics.json").read_text()) for f in (folder, tmp_path))
    assert one["coco/bbox_mAP_50"] > 0
    assert {key: two[key] for key in one} == one


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_slurm_joins_cpus_through_its_own_variables(tmp_path, monkeypatch):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text("#!/bin/sh\necho 127.0.0.1\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        env_cfg = dict(dist_cfg=dict(backend="nccl", port=free.getsockname()[1], timeout=60))
    config = Config(dict(launcher="slurm", device="cpu", env_cfg=env_cfg))

    def task(rank):
        os.environ.update(SLURM_PROCID=str(rank), SLURM_NTASKS="2", SLURM_NODELIST="node[1-2]")
        assert join(config).type == "cpu"
        assert anywhere(rank == 1, False) == [True, False]

    tasks = [multiprocessing.get_context("fork").Process(target=task, args=[r]) for r in (0, 1)]
    for process in tasks:
        process.start()
    for process in tasks:
        process.join()
    assert [process.exitcode for process in tasks] == [0, 0]


def test_under_mpi_each_process_is_wrapped_for_its_own_gpu(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: chosen[-1])
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda **_: None)
    monkeypatch.setattr(torch.multiprocessing, "set_start_method", lambda _: None)
    monkeypatch.setattr(processes, "pick_device", torch.device)
    places = dict(RANK="5", SIZE="8", LOCAL_RANK="1")
    monkeypatch.setattr(os, "environ", {f"OMPI_COMM_WORLD_{k}": v for k, v in places.items()})
    with pytest.raises(UserError, match="MASTER_ADDR"):
        join(Config(dict(launcher="mpi")))
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    assert join(Config(dict(launcher="mpi"))) == torch.device("cuda:1")
    assert os.environ["LOCAL_RANK"] == "1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(launcher="slurm"), "SLURM_PROCID"),
        (dict(launcher="pytorch", device="cuda:1"), "share"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(monkeypatch, settings, message):
    monkeypatch.delenv("SLURM_PROCID", raising=False)
    with pytest.raises(UserError, match=message):
        join(Config(settings))
