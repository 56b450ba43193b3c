"""Whichever TensorRT is installed, as `trt`. Importing this raises ImportError if none will do."""

import importlib
import importlib.util
from types import ModuleType
from typing import Any

OLDEST = (10, 3)


def _import() -> ModuleType:
    # The last is TensorRT-RTX installed without its metapackage.
    for name in ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"):
        # With no origin it is only a folder of that name.
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            module = importlib.import_module(name)
            if name == "tensorrt" and tuple(map(int, module.__version__.split(".")[:2])) < OLDEST:
                raise ImportError(f"TensorRT is {module.__version__}; eyedge needs 10.3 or later")
            return module
    raise ImportError("neither tensorrt nor tensorrt_rtx is installed")


trt: Any = _import()

# TensorRT keeps the first logger that it is given for the life of the process.
LOGGER = trt.Logger(trt.Logger.Severity.ERROR)
