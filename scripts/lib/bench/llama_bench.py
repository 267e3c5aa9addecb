"""Starts llama-bench on one backend, and reads its results."""

import json
import os
import select
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backends import BENCH, Backend, BenchError

FLASH_ATTENTION_LABELS = {-1: "", 0: ", flash attention off", 1: ", flash attention on"}


@dataclass(frozen=True)
class Settings:
    """The lists are llama-bench's, separated by commas."""

    host: str  # the GGML_HOST of our own builds
    prompt: str
    generate: str
    depth: str
    flash_attention: str
    cache_type: str
    repetitions: int
    timeout: float  # seconds to wait for each test


@dataclass(frozen=True)
class Test:
    prompt: int
    generate: int
    depth: int
    flash_attention: int
    cache_type: str

    def __str__(self) -> str:
        test = f"pp{self.prompt}" if self.prompt else f"tg{self.generate}"
        depth = f" at depth {self.depth}" if self.depth else ""
        cache = "" if self.cache_type == "f16" else f", {self.cache_type.upper()} cache"
        return test + depth + cache + FLASH_ATTENTION_LABELS[self.flash_attention]


@dataclass(frozen=True)
class Result:
    test: Test
    gpu: str
    samples: list[float]  # tokens a second in each repetition


def run(backend: Backend, model: Path, settings: Settings) -> Iterator[Result]:
    """Yields each result as it comes. Raises BenchError."""
    arguments = {
        "--model": str(model),
        "--device": backend.device,
        "--n-gpu-layers": "999",
        "--n-prompt": settings.prompt,
        "--n-gen": settings.generate,
        "--n-depth": settings.depth,
        "--flash-attn": settings.flash_attention,
        "--cache-type-k": settings.cache_type,
        "--cache-type-v": settings.cache_type,
        "--repetitions": str(settings.repetitions),
        "--output": "jsonl",
    }
    command = [str(BENCH), "run", backend.argument, "llama-bench"]
    command += [word for pair in arguments.items() for word in pair]
    # A compilation that began between two tests would run on into the second.
    environment = os.environ | {"GGML_HOST": settings.host, "GGML_SYCL_PRECOMPILE": "0"}
    # Without a buffer, `select` knows of every line that has not been read.
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout
        try:
            while select.select([process.stdout], [], [], settings.timeout)[0]:
                line = process.stdout.readline()
                if not line:
                    break
                if line.startswith(b"{"):
                    yield parse_result(backend, line)
            else:
                raise BenchError(f"llama-bench finished no test in {settings.timeout:g} s")
            if status := process.wait():
                raise BenchError(f"llama-bench ended with status {status}")
        finally:
            process.kill()


def parse_result(backend: Backend, line: bytes) -> Result:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise BenchError(f"llama-bench printed {line!r}") from error
    backends, devices, gpu = record["backends"], record["devices"], record["gpu_info"]
    if backends != backend.name or devices != backend.device or not gpu:
        raise BenchError(f"it ran with {backends=}, {devices=} and {gpu=}")
    test = Test(
        prompt=record["n_prompt"],
        generate=record["n_gen"],
        depth=record["n_depth"],
        flash_attention=record["flash_attn"],
        cache_type=record["type_k"],
    )
    return Result(test, gpu, record["samples_ts"])
