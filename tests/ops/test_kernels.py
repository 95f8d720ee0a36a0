import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from reppoints_plugin import ops
from reppoints_plugin.ops import kernels
from reppoints_plugin.ops.kernels import PLAIN, checked_triton


def test_the_kernels_in_tritons_interpreter():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", Path(__file__).with_name("interpreted_kernels.py")]
    subprocess.run(command, env=dict(os.environ, TRITON_INTERPRET="1"), check=True)


def test_without_triton_the_plain_kernels_serve_after_one_line(monkeypatch):
    messages = []
    monkeypatch.setattr(kernels, "print_log", lambda line, **_: messages.append(line))
    monkeypatch.setitem(sys.modules, f"{ops.__name__}.triton_sampling", None)
    monkeypatch.delattr(ops, "triton_sampling", raising=False)
    assert [checked_triton(torch.device("cpu"), torch.float32, 8) for _ in "12"] == [PLAIN, PLAIN]
    (line,) = messages
    assert "does not run" in line


@pytest.mark.parametrize(("architecture", "rows"), [(75, "*fp16"), (90, "*bf16"), (90, "*fp32")])
@pytest.mark.parametrize("name", ["gather_kernel", "scatter_kernel"])
def test_the_kernels_compile_for_gpus(name, architecture, rows, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(pytest.importorskip("reppoints_plugin.ops.triton_sampling"), name)
    sizes = dict(CHANNELS=262, WIDTH=512, HEIGHT=4)
    types = dict(rows=rows, output=rows, by_samples=rows, index="*i64", count="i32")
    types |= dict.fromkeys(sizes, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    built = triton.compile(triton.compiler.ASTSource(kernel, signature, sizes), target=target)
    assert f".target sm_{architecture}" in built.asm["ptx"]
    assert built.asm["cubin"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_gpu_takes_tritons_kernels(dtype):
    pytest.importorskip("triton")
    assert kernels.kernels_for(torch.device("cuda"), dtype, 256) is not PLAIN
