"""The wheel's `ggml-sycl`. The command lies beside the library, where it looks for that."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).with_name("ggml-sycl")
    os.execv(command, sys.argv)
