"""Prints the devices of the package in the first argument, as llama.cpp's --list-devices does."""

import sys
from ctypes import CDLL, c_char_p, c_size_t, c_void_p
from importlib import import_module

if sys.argv[1] == "pywhispercpp":
    ggml = CDLL(import_module("_pywhispercpp").__file__)
else:
    bindings = import_module("llama_cpp.llama_cpp")
    bindings.llama_backend_init()
    ggml = bindings._lib
ggml.ggml_backend_dev_get.restype = c_void_p
ggml.ggml_backend_dev_name.restype = ggml.ggml_backend_dev_description.restype = c_char_p
for index in range(ggml.ggml_backend_dev_count()):
    device = c_void_p(ggml.ggml_backend_dev_get(c_size_t(index)))
    name = ggml.ggml_backend_dev_name(device).decode()
    print(f"{name}: {ggml.ggml_backend_dev_description(device).decode()}")
