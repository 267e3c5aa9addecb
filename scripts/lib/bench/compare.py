"""Runs llama-bench on each backend and prints one table. `scripts/bench` describes the options."""

import argparse
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import llama_bench
import prepare
import store
from backends import CUDA, OURS, PEERS, Backend, BenchError, earlier_build
from llama_bench import Result, Settings, Test
from speed_table import Row, Table, label, median_speed
from store import Model

from synthetic_shapes import SHAPES

CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
STARTED = time.monotonic()


def say(message: str) -> None:
    print(f"==> {time.monotonic() - STARTED:3.0f} s: {message}", file=sys.stderr)


def parse_options() -> argparse.Namespace:
    """`models`, `peers` and `earlier` become lists of models and of backends."""
    parser = argparse.ArgumentParser(prog="scripts/bench", add_help=False)
    parser.add_argument("--models", default=",".join(SHAPES))
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--against", type=Path)
    parser.add_argument("--prompt", default="512")
    parser.add_argument("--generate", default="128")
    parser.add_argument("--depth", default="0")
    parser.add_argument("--flash-attn", default="auto")
    parser.add_argument("--cache-type", default="f16", type=str.lower, choices=CACHE_TYPES)
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--bandwidth", type=float)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--timeout", type=float, default=180)
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()

    try:
        names = dict.fromkeys(options.models.split(","))
        options.models = [Model.parse(name, options.layers) for name in names]
    except ValueError as error:
        parser.error(str(error))
    peers = set() if options.peers == "none" else set(options.peers.split(","))
    if not peers <= PEERS.keys():
        parser.error(f"--peers takes none, or a list of: {' '.join(PEERS)}")
    options.peers = [peer for name, peer in PEERS.items() if name in peers]
    if options.against and not options.against.is_file():
        parser.error(f"{options.against} is not a file")
    options.earlier = [earlier_build(options.against)] if options.against else []
    if options.repetitions < 1 or options.timeout <= 0:
        parser.error("--repetitions and --timeout must be positive")
    return options


def measure(
    model: Model, path: Path, starts: list[Backend], settings: Settings
) -> tuple[dict[Test, Row], list[str]]:
    """Returns the rows and the failures, as one failure must not cost the other figures."""
    rows: dict[Test, Row] = {}
    failures: dict[Backend, str] = {}
    for backend in starts:
        if backend in failures:
            continue
        # The first measurement in a process can be slow even after llama-bench's warm-up, most of
        # all on Vulkan. So tests are listed twice, and the later result replaces the earlier.
        # Generating takes long, and a backend that starts twice repeats it that way.
        listed = replace(settings, prompt=f"{settings.prompt},{settings.prompt}")
        if starts.count(backend) == 1:
            listed = replace(listed, generate=f"{settings.generate},{settings.generate}")

        results: dict[Test, Result] = {}
        try:
            for result in llama_bench.run(backend, path, listed):
                results[result.test] = result
            if not results:
                raise BenchError("llama-bench ran no test")
        except BenchError as error:
            failures[backend] = f"bench: {label(model)}, {backend.title}: {error}"
            say(failures[backend])
        for test, result in results.items():
            rows.setdefault(test, {}).setdefault(backend, []).append(result)
            spread = (max(result.samples) - min(result.samples)) / median_speed([result])
            figure = f"{median_speed([result]):,.1f}, spread {spread:.0%}"
            say(f"{backend.title} on {result.gpu}, {test}: {figure}")
    return rows, list(failures.values())


def compare(options: argparse.Namespace) -> list[str]:
    """Returns the failures."""
    models, peers, earlier = options.models, options.peers, options.earlier
    backends = [OURS, *earlier, *peers]
    settings = Settings(
        host="1.0" if CUDA in peers else "0.27",
        prompt=options.prompt,
        generate=options.generate,
        depth=options.depth,
        flash_attention=options.flash_attn,
        cache_type=options.cache_type,
        repetitions=options.repetitions,
        timeout=options.timeout,
    )
    if CUDA in peers:
        prepare.build_cuda(models)
    say(f"Compiling kernels; this library runs under ggml {settings.host}")
    prepare.compile_kernels(models, backends, settings)
    say("Ready to measure")
    if options.prepare:
        return []

    ratios = {"Ratio to the better peer": peers, "Ratio to the earlier build": earlier}
    ratios = {title: rivals for title, rivals in ratios.items() if rivals}
    table = Table(backends, ratios, options.bandwidth)
    table.print_header()
    # Two builds of ours take turns, so that a machine whose speed drifts favours neither.
    starts = [*backends, OURS, *earlier] if earlier else backends
    failures = []
    for index, model in enumerate(models):
        say(f"Measuring {label(model)}")
        with store.borrow(model, upcoming=models[index + 1 :]) as path:
            rows, model_failures = measure(model, path, starts, settings)
        for test, row in rows.items():
            table.print_row(model, test, row)
        failures += model_failures
    return failures


def main() -> None:
    # Unwinding deletes the models that are in memory.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        failures = compare(parse_options())
    except BenchError as error:
        sys.exit(f"bench: {error}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
