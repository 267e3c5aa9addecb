"""Loads libggml-sycl into llama-cpp-python, which never looks for plug-ins.

`ggml-sycl install` put this here, and `ggml-sycl uninstall` removes it. Python imports it at
every start, so it does nothing until llama_cpp is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def load_backend(bindings: ModuleType) -> None:
    from pathlib import Path

    # Without the hook the program still works on the CPU, so a change in the package only warns.
    try:
        llama = bindings._lib
        would_scan = llama.ggml_backend_reg_count() == 0
        llama.ggml_backend_load(os.fsencode(Path(__file__).with_name("libggml-sycl.so")))
        if would_scan:
            llama.ggml_backend_load_all()
    except AttributeError as error:
        print(f"ggml-sycl: cannot load into this llama-cpp-python: {error}", file=sys.stderr)


class Finder:
    """Lets the usual finder import the bindings, and then loads the library."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "llama_cpp.llama_cpp":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_load(module: ModuleType) -> None:
                execute(module)
                load_backend(module)

            spec.loader.exec_module = execute_and_load  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder())
