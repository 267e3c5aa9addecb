"""Loads libggml-sycl into llama-cpp-python and pywhispercpp, which never look for plug-ins.

The .pth file beside this package calls `find_spec` when the bindings of either are imported.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

LIBRARY = Path(__file__).with_name("libggml-sycl.so")
_is_loaded = False


def ggml_of(bindings: ModuleType) -> ctypes.CDLL:
    """Finds ggml's functions as the dynamic linker does, whatever its files are called."""
    process = ctypes.CDLL(None)
    if hasattr(process, "ggml_backend_load"):
        return process
    # A handle of our own, since the package sets the types of the functions in its handle.
    return ctypes.CDLL(bindings._lib._name if hasattr(bindings, "_lib") else bindings.__file__)


def load_into(ggml: ctypes.CDLL) -> None:
    global _is_loaded
    if not _is_loaded:
        _is_loaded = True
        ggml.ggml_backend_load(os.fsencode(LIBRARY))
        return

    import shutil
    import tempfile

    # A loaded library serves one ggml, and the other package has brought its own.
    with tempfile.TemporaryDirectory() as folder:
        ggml.ggml_backend_load(os.fsencode(shutil.copy(LIBRARY, folder)))


def register_backend(bindings: ModuleType) -> None:
    # Without the hook the program still works on the CPU, so a change in the package only warns.
    try:
        ggml = ggml_of(bindings)
        ggml.ggml_backend_reg_by_name.restype = ctypes.c_void_p
        if ggml.ggml_backend_reg_by_name(b"SYCL"):
            return
        would_scan = ggml.ggml_backend_reg_count() == 0
        load_into(ggml)
        if would_scan:
            ggml.ggml_backend_load_all()
    except (AttributeError, OSError) as error:
        print(f"ggml-sycl: cannot load into {bindings.__name__}: {error}", file=sys.stderr)


def find_spec(
    name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
) -> ModuleSpec | None:
    """Lets the usual finder import the bindings, and then registers the backend."""
    spec = PathFinder.find_spec(name, path, target)
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            register_backend(module)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
    return spec
