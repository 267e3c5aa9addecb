"""`scripts/bench kernels`: a model's summed kernel time for each small batch, and in a prompt."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise

from backends import BENCH, OURS

BATCHES = range(1, 65)
PROMPT = 512
REPETITIONS = 5


@dataclass(frozen=True)
class Launch:
    kernel: str
    microseconds: float


def trace(model: str, sizes: list[int]) -> dict[int, list[list[Launch]]]:
    """The launches of each repetition, without the output layer, which takes only one token."""
    command = [str(BENCH), "run", "ours", "llama-bench", "-m", model, "--device", OURS.device]
    command += ["-ngl", "999", "-p", ",".join(map(str, sizes)), "-n", "0", "-r", str(REPETITIONS)]
    with tempfile.NamedTemporaryFile() as file:
        settings = {"PROFILE": file.name, "SELF_CHECK": "0", "PRECOMPILE": "0"}
        environment = os.environ | {f"GGML_SYCL_{name}": value for name, value in settings.items()}
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            sys.exit(f"bench: llama-bench failed:\n{run.stderr}")
        events = [event for event in json.load(file) if event["ph"] == "X"]

    ends = [index for index, event in enumerate(events) if event["args"] == events[-1]["args"]]
    launches = [Launch(event["name"].split()[0], event["dur"]) for event in events]
    graphs = [launches[start + 1 : end] for start, end in pairwise([-1, *ends])]
    # Each size has a warm-up.
    each = 1 + REPETITIONS
    if len(graphs) != each * len(sizes):
        sys.exit(f"bench: the trace has {len(graphs)} graphs, not {each * len(sizes)}")
    return {size: graphs[each * index + 1 : each * (index + 1)] for index, size in enumerate(sizes)}


def total(launches: list[Launch]) -> float:
    return sum(launch.microseconds for launch in launches)


def f32_matmuls(graph: list[Launch]) -> list[Launch]:
    """With the sums of their splits."""
    return [
        launch
        for earlier, launch in pairwise(graph)
        if launch.kernel.startswith(("mul_mat_f", "mul_mat_vec_f"))
        or (earlier.kernel, launch.kernel) == ("mul_mat_f", "split_k_reduce")
    ]


def recurrences(graph: list[Launch]) -> list[Launch]:
    return [launch for launch in graph if launch.kernel.startswith(("delta_net", "recurrence"))]


def main() -> None:
    model = subprocess.check_output([BENCH, "model", *sys.argv[1:]], text=True).strip()
    graphs = trace(model, [*BATCHES, PROMPT])
    times = {size: statistics.median(map(total, graphs[size])) for size in BATCHES}
    print("Tokens: µs, launches")
    print(" | ".join(f"{size}: {times[size]:.0f}, {len(graphs[size][0])}" for size in BATCHES))
    pairs = [(small, large) for small in BATCHES for large in BATCHES if small < large]
    small, large = max(pairs, key=lambda pair: times[pair[0]] / times[pair[1]])
    print(f"The most over a larger batch: {times[small] / times[large]:.2f}, {small} over {large}")
    for title, part in ("F32 matmuls", f32_matmuls), ("Recurrences", recurrences):
        share = statistics.median(total(part(graph)) / total(graph) for graph in graphs[PROMPT])
        print(f"{title} in a prompt of {PROMPT}: {share:.1%}")


if __name__ == "__main__":
    main()
