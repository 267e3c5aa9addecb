"""Runs llama-bench on both backends and prints one table. `scripts/bench` describes the options."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

BENCH = Path(__file__).resolve().parents[2] / "bench"
# In GB/s, from NVIDIA's data sheets.
PEAK_BANDWIDTH = {"NVIDIA H100 80GB HBM3": 3350.0, "NVIDIA H200": 4800.0}
FLASH_ATTENTION_LABELS = {-1: "", 0: ", flash attention off", 1: ", flash attention on"}


@dataclass(frozen=True)
class Backend:
    argument: str  # of `scripts/bench run`
    name: str  # in ggml

    @property
    def device(self) -> str:
        return f"{self.name}0"


OURS = Backend("ours", "SYCL")
VULKAN = Backend("vulkan", "Vulkan")


@dataclass(frozen=True)
class Measurement:
    gpu: str
    tokens_per_second: float
    deviation: float
    share_of_bandwidth: float | None

    def __str__(self) -> str:
        share = f" ({self.share_of_bandwidth:.0%})" if self.share_of_bandwidth else ""
        return f"{self.tokens_per_second:,.1f} ± {self.deviation:,.1f}{share}"


# By model and test, then by backend.
Results = dict[tuple[str, str], dict[Backend, Measurement]]


class BenchError(Exception):
    """A run failed, or did not measure what it was meant to."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", add_help=False)
    parser.add_argument("--models", default="q4_0,q4_k_m")
    parser.add_argument("--prompt", default="512")
    parser.add_argument("--generate", default="128")
    parser.add_argument("--depth", default="0")
    parser.add_argument("--flash-attn", default="auto")
    parser.add_argument("--repetitions", default="3")
    parser.add_argument("--bandwidth", type=float)
    parser.add_argument("--layers")
    return parser.parse_args()


def make_models(options: argparse.Namespace) -> dict[str, str]:
    """Returns each model's path by its name."""

    def make(name: str) -> str:
        layers = [options.layers] if options.layers else []
        return subprocess.check_output([BENCH, "model", name, *layers], text=True).strip()

    with ThreadPoolExecutor() as pool:
        jobs = {name: pool.submit(make, name) for name in dict.fromkeys(options.models.split(","))}
    return {name: job.result() for name, job in jobs.items()}


def llama_bench(
    backend: Backend, model: str, options: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    # The first measurement in a process is slow on Vulkan, even after llama-bench's warm-up.
    # So every test is listed twice, for both backends, and the later figure replaces the earlier.
    arguments = {
        "--model": model,
        "--device": backend.device,
        "--n-gpu-layers": "999",
        "--n-prompt": f"{options.prompt},{options.prompt}",
        "--n-gen": f"{options.generate},{options.generate}",
        "--n-depth": options.depth,
        "--flash-attn": options.flash_attn,
        "--repetitions": options.repetitions,
        "--output": "jsonl",
    }
    command = [str(BENCH), "run", backend.argument, "llama-bench"]
    command += [word for pair in arguments.items() for word in pair]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    yield from (json.loads(line) for line in run.stdout.splitlines() if line.startswith("{"))
    if run.returncode != 0:
        raise BenchError(f"llama-bench ended with status {run.returncode}")


def bytes_read(model: str) -> tuple[float, float]:
    """What one token reads: of the weights, and of the F16 cache for each earlier token."""
    file = gguf.GGUFReader(model)
    fields = {name.split(".", 1)[-1]: field for name, field in file.fields.items()}
    used = 1.0
    if "expert_count" in fields:
        used = fields["expert_used_count"].contents() / fields["expert_count"].contents()
    weights = [tensor for tensor in file.tensors if "token_embd" not in tensor.name]
    cached = [
        tensor for tensor in weights if tensor.name.endswith(("attn_k.weight", "attn_v.weight"))
    ]
    return (
        sum(tensor.n_bytes * (used if "_exps" in tensor.name else 1) for tensor in weights),
        sum(2 * int(tensor.shape[1]) for tensor in cached),
    )


def measurement(backend: Backend, record: dict[str, Any], peak: float | None) -> Measurement:
    backends, devices, gpu = record["backends"], record["devices"], record["gpu_info"]
    if backends != backend.name or devices != backend.device or not gpu:
        raise BenchError(f"it ran with {backends=}, {devices=} and {gpu=}")
    share, peak = None, peak or PEAK_BANDWIDTH.get(gpu)
    if peak and not record["n_prompt"]:
        weights, cache = bytes_read(record["model_filename"])
        context = record["n_depth"] + record["n_gen"] / 2
        share = record["avg_ts"] * (weights + cache * context) / (peak * 1e9)
    return Measurement(gpu, record["avg_ts"], record["stddev_ts"], share)


def test_name(record: dict[str, Any]) -> str:
    test = f"pp{record['n_prompt']}" if record["n_prompt"] else f"tg{record['n_gen']}"
    depth = f" at depth {record['n_depth']}" if record["n_depth"] else ""
    return test + depth + FLASH_ATTENTION_LABELS[record["flash_attn"]]


def print_table(results: Results) -> None:
    print("\nIn brackets: the share of the GPU's peak bandwidth that generating reaches.")
    print("\n| GPU | Model | Test | This library, tokens/s | Vulkan, tokens/s | Ratio |")
    print("|---|---|---|--:|--:|--:|")
    for (model, test), row in results.items():
        gpus = " / ".join(dict.fromkeys(figure.gpu for figure in row.values()))
        ours, vulkan = row.get(OURS), row.get(VULKAN)
        ratio = (
            f"{ours.tokens_per_second / vulkan.tokens_per_second:.2f}" if ours and vulkan else ""
        )
        print(
            f"| {gpus} | {model} | {test} | {ours or 'failed'} | {vulkan or 'failed'} | {ratio} |"
        )


def main() -> None:
    options = parse_options()
    try:
        models = make_models(options)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)

    # One failure must not cost the figures of the other runs.
    results: Results = {}
    failures = []
    for name, path in models.items():
        label = f"{name}, {options.layers} layers" if options.layers else name
        for backend in (OURS, VULKAN):
            print(f"==> Measuring {name} on {backend.device}", file=sys.stderr)
            try:
                for record in llama_bench(backend, path, options):
                    figure = measurement(backend, record, options.bandwidth)
                    print(f"    {test_name(record)}: {figure}", file=sys.stderr)
                    results.setdefault((label, test_name(record)), {})[backend] = figure
            except BenchError as error:
                failures.append(f"bench: {name} on {backend.device}: {error}")

    print_table(results)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
