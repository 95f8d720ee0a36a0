"""Stands in for mmcv's compiled extension, which mmcv-lite lacks and mmdet imports.

reppoints-plugin installs this file as `mmcv/_ext.py`. Python prefers a compiled `_ext` to it.
"""

from collections.abc import Callable
from typing import Any


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("__"):
        raise AttributeError(name)

    def operator(*args: Any, **kwargs: Any) -> Any:
        # mmcv looks up every operator while it is imported, so the plugin must load later.
        from reppoints_plugin.ops import mmcv_kernels

        if name not in mmcv_kernels.__all__:
            raise NotImplementedError(
                f"mmcv's operator {name!r} needs compiled mmcv, but mmcv-lite is installed. "
                "Install compiled mmcv, then reppoints-plugin with `pip install --no-deps`."
            )
        return getattr(mmcv_kernels, name)(*args, **kwargs)

    return operator
