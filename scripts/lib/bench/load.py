"""`scripts/bench load`: how long the 8B model takes to reach the device."""

import statistics
import subprocess
import sys
import time

from backends import BENCH, OURS, VULKAN, Backend

ROUNDS = 5
LABELS = ("Loading the model, s", "From the program's start to its first token, s")


def start(backend: Backend, model: str) -> tuple[float, float]:
    """The seconds for each of LABELS, by when llama-bench reports its progress."""
    command = [str(BENCH), "run", backend.argument, "llama-bench", "-m", model, "--progress"]
    command += ["--device", backend.device, "-ngl", "999", "-p", "0", "-n", "1", "-r", "2"]
    started = time.monotonic()
    with subprocess.Popen(
        [*command, "--no-warmup"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        lines = [(line.rstrip(), time.monotonic()) for line in run.stderr or ()]
    if run.returncode != 0:
        log = "\n".join(line for line, _ in lines)
        sys.exit(f"bench: llama-bench failed on {backend.device}:\n{log}")

    def moment(ending: str) -> float:
        return next(seen for line, seen in lines if line.endswith(ending))

    return moment("run 1/2") - moment("starting"), moment("run 2/2") - started


def main() -> None:
    model = subprocess.check_output([BENCH, "model", "q4_k_m"], text=True).strip()
    # The first round fills the page cache and the caches of kernels, and does not count.
    rounds = [(start(OURS, model), start(VULKAN, model)) for _ in range(1 + ROUNDS)][1:]
    print("| Q4_K_M | This library | Vulkan | Ratio of times |\n|---|--:|--:|--:|")
    for row, label in enumerate(LABELS):
        ours, vulkan = (statistics.median(pair[side][row] for pair in rounds) for side in (0, 1))
        print(f"| {label} | {ours:.2f} | {vulkan:.2f} | {ours / vulkan:.2f} |")


if __name__ == "__main__":
    main()
