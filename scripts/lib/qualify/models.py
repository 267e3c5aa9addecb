"""Whole models: their results beside the CPU's, and their speed beside other backends."""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .host import SCRIPTS, Host, devices
from .process import Outcome
from .report import Step, StepError, progress, table

SMALL_MODEL = Path(os.environ["MODELS"]) / "smol-q4_k_m.gguf"
TEXT = SCRIPTS.parent / "tests/hosts/text.txt"
# ggml's CPU backend differs from itself by up to 0.006 between settings.
MAX_DIVERGENCE = 0.015
# The divergence alone will not do: llama.cpp computes it as zero if the logits are huge.
MAX_PERPLEXITY_CHANGE = 0.1


def figure(label: str, outcome: Outcome) -> float:
    found = re.search(rf"Mean\s+{re.escape(label)}\s*:\s*(\S+)", outcome.output + outcome.log)
    return float(found[1]) if found else float("nan")


def perplexity(step: Step, host: Host, device: str, is_quick: bool) -> None:
    run = partial(
        host.ours,
        *("llama-perplexity", "-m", SMALL_MODEL, "-f", TEXT, "--no-warmup"),
        *("-c", "128", "-b", "128", "--chunks", "2"),  # with fewer tokens it gives no statistics
        *("--kl-divergence-base", host.scratch / "logits"),
    )
    progress("on the CPU")
    if (reference := run("--device", "none")).status != 0:
        raise StepError(f"The run on the CPU failed. {reference.trouble()}")

    rows = []
    # Prompts, small batches and single tokens each have kernels of their own.
    for batch in ["128"] if is_quick else ["128", "4", "1"]:
        progress(f"in batches of {batch}")
        outcome = run("--kl-divergence", "--device", device, "-ngl", "99", "-ub", batch, "-v")
        ours, base, divergence = (figure(name, outcome) for name in ("PPL(Q)", "PPL(base)", "KLD"))
        rows.append((batch, ours, base, divergence))
        splits = re.findall(r"splits = (\d+)", outcome.log)
        if outcome.status != 0:
            step.fail(f"In batches of {batch}:", outcome.trouble())
        elif f"{device} model buffer size" not in outcome.log or max(map(int, splits)) > 2:
            step.fail(f"In batches of {batch}, part ran on the CPU:", f"graph splits: {splits}")
        is_close = divergence < MAX_DIVERGENCE and abs(ours - base) < MAX_PERPLEXITY_CHANGE * base
        step.has_failed |= not is_close
    step.paragraphs[:0] = [
        f"SmolLM2-135M in Q4_K_M. The divergence from the CPU must be below {MAX_DIVERGENCE}, "
        f"and the perplexity within {MAX_PERPLEXITY_CHANGE:.0%} of the CPU's.",
        table(["Batch", "Perplexity", "On the CPU", "Mean KL divergence"], rows),
    ]


def benchmark(step: Step, host: Host, ours: dict[str, str], model: Path, is_quick: bool) -> None:
    # Vulkan's first measurement in a process is slow, so each test runs twice and the last counts.
    sizes = ("-p 32 -n 4 -r 1" if is_quick else "-p 512,512 -n 128,128 -r 3").split()
    with_ours = partial(host.ours, "llama-bench")
    listing = host.others("--list-devices")
    if listing.status != 0:
        step.quote("The host does not start with its own backends:", listing.trouble())
    contenders: list[tuple[str, str, Callable[..., Outcome]]] = [
        *((f"This library, {name}: {text}", name, with_ours) for name, text in ours.items()),
        *(
            (f"The host's {name}: {text}", name, host.others)
            for name, text in devices(listing).items()
        ),
        ("The host's CPU backend", "none", with_ours),
    ]

    rows, heading = [], ""
    for title, device, run in contenders:
        progress(title)
        outcome = run("-m", model, "--device", device, *sizes, "-o", "jsonl")
        speeds = ["failed", "failed"]
        for line in re.findall(r"^\{.*\}$", outcome.output, re.MULTILINE):
            record = json.loads(line)
            speeds[not record["n_prompt"]] = f"{record['avg_ts']:.1f} ± {record['stddev_ts']:.1f}"
            heading = f"{record['model_type']}, in llama.cpp build {record['build_number']}. "
        rows.append([title, *speeds])
        if outcome.status != 0 or "failed" in speeds:
            # Another backend's trouble is no fault of ours.
            (step.fail if run is with_ours else step.quote)(f"{title}:", outcome.trouble())
    tests = ["pp32", "tg4"] if is_quick else ["pp512", "tg128"]
    step.paragraphs[:0] = [f"{heading}Tokens a second.", table(["Backend", *tests], rows)]
