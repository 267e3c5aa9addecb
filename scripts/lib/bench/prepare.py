"""The slow steps before any timing, which can therefore run side by side."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import llama_bench
import store
from backends import BENCH, CUDA, Backend, BenchError
from llama_bench import Settings
from store import Model

# So many layers include the dense, recurrent and attention layers that a model has.
WARM_UP_LAYERS = 4
# Each takes up to 5 GB of the GPU's memory.
WARM_UP_JOBS = min(12, os.cpu_count() or 1)


def build_cuda(models: list[Model]) -> None:
    """While the build lasts, writes those models that the disk has room for."""
    with subprocess.Popen([BENCH, "build"]) as build:
        for model in models:
            try:
                # A build that was done before returns at once.
                build.wait(timeout=0.5)
                break
            except subprocess.TimeoutExpired:
                if not model.path.exists() and model.fits_on_disk():
                    model.write(model.path)
    if build.returncode != 0:
        raise BenchError("ggml-cuda was not built")


def compile_kernels(models: list[Model], backends: list[Backend], settings: Settings) -> None:
    """Fills the caches of kernels on many cores, by running a few layers of each model.

    A failure here only costs time, as the timed run compiles whatever is missing.
    """
    settings = replace(settings, repetitions=1)
    compiling = [backend for backend in backends if backend != CUDA]
    short_models = [shorten(model) for model in models]
    jobs: list[Future[None]] = []
    with ExitStack() as files, ThreadPoolExecutor(WARM_UP_JOBS) as pool:
        for short in short_models:
            stamps = {backend: stamp_of(backend, short, settings) for backend in compiling}
            if cold := [backend for backend in compiling if not stamps[backend].exists()]:
                path = files.enter_context(store.borrow(short, upcoming=models + short_models))
                jobs += [pool.submit(warm_up, each, path, settings, stamps[each]) for each in cold]
    for job in jobs:
        job.result()


def shorten(model: Model) -> Model:
    layers = min(model.shape.layers, WARM_UP_LAYERS)
    return replace(model, shape=replace(model.shape, layers=layers))


def stamp_of(backend: Backend, model: Model, settings: Settings) -> Path:
    """The file that says that these kernels are cached."""
    digest = hashlib.sha256(f"{backend.argument} {model} {settings}".encode())
    if backend.library:
        digest.update(backend.library.read_bytes())
    return store.DISK / "compiled" / digest.hexdigest()


def warm_up(backend: Backend, model: Path, settings: Settings, stamp: Path) -> None:
    try:
        list(llama_bench.run(backend, model, settings))
    except BenchError as error:
        print(f"bench: warming up with {model.name}, {backend.title}: {error}", file=sys.stderr)
        return
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()
