"""Build mmcv's CUDA kernels from the sources in mmcv-lite's wheel, to time mmdet at its best."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import mmcv
import torch
from torch.utils import cpp_extension

from reppoints_plugin.ops import mmcv_kernels

SOURCE = Path(mmcv.__file__).parent / "ops" / "csrc"
FUNCTIONS = (
    "deform_conv_forward",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "sigmoid_focal_loss_forward",
    "sigmoid_focal_loss_backward",
    "nms",
)
# The first and the last words of each operator's part of mmcv's cudabind.cpp.
_REGISTRATIONS = (
    ("void deformable_im2col_cuda", "deformable_col2im_coord_cuda"),
    ("Tensor NMSCUDAKernelLauncher", "nms_cuda"),
    ("void SigmoidFocalLossForwardCUDAKernelLauncher", "softmax_focal_loss_backward_cuda"),
)


def _bindings() -> str:
    """mmcv's bindings of these functions alone. The whole library is slow to compile."""

    def part(file: str, pattern: str) -> str:
        return re.findall(pattern, (SOURCE / "pytorch" / file).read_text(), re.S | re.M)[0]

    headers = ("torch/extension.h", "pytorch_cpp_helper.hpp", "pytorch_device_registry.hpp")
    return "\n".join(
        [
            *(f'#include "{header}"' for header in headers),
            *(
                part("cuda/cudabind.cpp", rf"^{first}\(.*?{last}\);")
                for first, last in _REGISTRATIONS
            ),
            *(part("pybind.cpp", rf"^\w+ {name}\(.*?;") for name in FUNCTIONS),
            "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {",
            *(part("pybind.cpp", rf'm\.def\("{name}",.*?;') for name in FUNCTIONS),
            "}",
        ]
    )


def build(folder: Path) -> Any:
    """Compile into `folder`, or load what is there. It needs nvcc and ninja."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "bind.cpp").exists():
        (folder / "bind.cpp").write_text(_bindings())
    files = [folder / "bind.cpp"]
    for name in ("deform_conv", "focal_loss", "nms"):
        files += [SOURCE / f"pytorch/{name}.cpp", SOURCE / f"pytorch/cuda/{name}_cuda.cu"]
    flags = ["-O3", "-DMMCV_WITH_CUDA"]
    # torch's headers include cuSPARSE's, which a slim CUDA toolkit lacks and torch's wheels bring.
    wheels = Path(torch.__file__).parents[1].glob("nvidia/*/include")
    fallbacks = [f"-Xcompiler=-idirafter,{headers}" for headers in wheels]
    return cpp_extension.load(
        "mmcv_cuda",
        list(map(str, files)),
        extra_cflags=flags,
        extra_cuda_cflags=flags + fallbacks,
        extra_include_paths=[str(SOURCE / "common"), str(SOURCE / "common" / "cuda")],
        build_directory=str(folder),
    )


@contextmanager
def in_place_of_the_stand_ins(extension: Any) -> Iterator[None]:
    """Within it, mmcv-lite calls the built kernels."""
    with mock.patch.multiple(mmcv_kernels, **{f: getattr(extension, f) for f in FUNCTIONS}):
        yield
