"""Times one layer's attention over a long cache, for this library and for ggml-cuda."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from backends import BENCH, CUDA, OURS, Backend
from speed_table import print_cells

from synthetic_shapes import SHAPES, Shape

MODELS = ("llama-8b", "qwen3.5-9b", "gpt-oss-20b", "glm-4.7-flash")
CACHE_TYPES = ("f16", "q8_0")
KEYS = 32768
# The copies of the op in a timed graph, for each number of tokens.
COPIES = {1: 100, 4: 100, 512: 5}
WARM_UP_JOBS = min(12, os.cpu_count() or 1)


def heads_of(shape: Shape) -> list[str]:
    """As one_op takes them."""
    counts = [f"heads={shape.heads}", f"kv_heads={shape.kv_heads}"]
    if not shape.latent:
        return [*counts, f"head={shape.head_size}"]
    rank = shape.latent.kv_rank
    return [*counts, f"head={rank + shape.rope_size}", f"latent={rank}"]


def microseconds(backend: Backend, model: str, cache_type: str, tokens: int) -> float:
    command = [str(BENCH), "run", backend.argument, "one_op", "flash_attn", cache_type]
    command += [*heads_of(SHAPES[model]), f"keys={KEYS}", f"tokens={tokens}"]
    command += [f"device={backend.device}", f"timed={COPIES[tokens]}"]
    # Averages of so many random values are too near zero to prove a kernel, so proofs would go on
    # into the timed graphs.
    environment = os.environ | {"GGML_SYCL_PRECOMPILE": "0", "GGML_SYCL_SELF_CHECK": "0"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(f"bench: {model}, {cache_type}, {tokens} tokens, {backend.title}:\n{run.stderr}")
    return float(run.stdout)


def main() -> None:
    # This fills the cache of kernels on many cores.
    with ThreadPoolExecutor(WARM_UP_JOBS) as pool:
        cases = itertools.product(MODELS, CACHE_TYPES, COPIES)
        list(pool.map(lambda case: microseconds(OURS, *case), cases))

    titles = ["One token, µs", "4 tokens, µs", "512 tokens, µs", "4 tokens over one"]
    print(f"Each cell has this library, then CUDA, for {KEYS:,} keys.\n")
    print_cells(["Heads of", "Cache", *titles])
    print("|---|---|" + "--:|" * len(titles))
    for model, cache_type in itertools.product(MODELS, CACHE_TYPES):
        ours, cuda = (
            {tokens: microseconds(backend, model, cache_type, tokens) for tokens in COPIES}
            for backend in (OURS, CUDA)
        )
        times = [f"{ours[tokens]:.0f}, {cuda[tokens]:.0f}" for tokens in COPIES]
        growth = f"{ours[4] / ours[1]:.2f}, {cuda[4] / cuda[1]:.2f}"
        print_cells([model, cache_type.upper(), *times, growth])


if __name__ == "__main__":
    main()
