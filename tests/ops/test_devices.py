import pytest
import torch

from reppoints_plugin.errors import UserError
from reppoints_plugin.ops.devices import pick_device, to_device


@pytest.mark.parametrize(("device", "non_blocking"), [("cuda", True), ("mps", False)])
def test_only_a_copy_to_cuda_does_not_block(device, non_blocking, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking=False: non_blocking)
    assert to_device([1, 2], torch.device(device)) is non_blocking


def test_a_gpu_that_this_torch_was_not_built_for_is_named(monkeypatch):
    def zeros(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "zeros", zeros)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    with pytest.raises(UserError, match=r"GTX 1080 is an sm_61.*sm_75, sm_90.*--device cpu"):
        pick_device()


@pytest.mark.parametrize("name", ["cuda:99", "tpu"])
def test_another_device_that_does_not_work_is_named_with_the_cause(name):
    with pytest.raises(UserError, match=rf"'{name}' is not available here \(.+\)"):
        pick_device(name)
