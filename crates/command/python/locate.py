"""Prints where the hosts' packages and our wheel are, without loading them."""

from importlib.util import find_spec

for spec in map(find_spec, ("llama_cpp", "_pywhispercpp", "libggml_sycl")):
    if spec and spec.origin:
        print(spec.name, spec.origin)
