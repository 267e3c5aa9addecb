"""Times each case of op_cases.c on both backends and prints one table, our worst ratio first."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from backends import BENCH, KIT, OURS, VULKAN, Backend

# Of fast_clock.c: a quarter of a second a case, and a single pass over its graph.
SURVEY_SPEED, WARM_UP_SPEED = 4, 1000
# So many of the worst ratios are measured again for the host's full second.
CONFIRMED = 8
WARM_UP_JOBS = 4
RESULT = re.compile(r"\(name=([^,]+),.*\): +(?:not supported|\d+ runs - +([\d.]+) us/run)")

# Each case's line of the test file, by its name.
Cases = dict[str, str]
# Microseconds by name, or why there is no figure.
Times = dict[str, float | str]
DECLINED, FAILED = "declined", "failed"


def run_once(backend: Backend, cases: Cases, speed: int) -> Times:
    clock = {"LD_PRELOAD": str(KIT / "fast-clock.so"), "CLOCK_SPEED": str(speed)}
    with tempfile.NamedTemporaryFile("w") as file:
        print(*cases.values(), sep="\n", file=file, flush=True)
        command = [str(BENCH), "run", backend.argument, "test-backend-ops", "perf"]
        command += ["-b", backend.device, "--test-file", file.name]
        run = subprocess.run(command, env=os.environ | clock, capture_output=True, text=True)
    if not re.search(rf"Backend \d+/\d+: {backend.device}", run.stdout):
        sys.exit(f"bench: there is no {backend.device}\n{run.stderr}")
    times: Times = {
        name: float(time) / speed if time else DECLINED for name, time in RESULT.findall(run.stdout)
    }
    if len(times) < len(cases):
        print(run.stderr[-1000:], file=sys.stderr)
    return times


def measure(backend: Backend, cases: Cases, speed: int) -> Times:
    """A case that ends the program must not cost the figures of those after it."""
    times: Times = {}
    while left := {name: line for name, line in cases.items() if name not in times}:
        times |= run_once(backend, left, speed)
        if culprit := next((name for name in left if name not in times), None):
            times[culprit] = FAILED
    return times


def warm_up(cases: Cases) -> None:
    """Has the drivers compile and store the kernels on several cores at once."""
    shards = [dict(list(cases.items())[first::WARM_UP_JOBS]) for first in range(WARM_UP_JOBS)]
    with ThreadPoolExecutor(WARM_UP_JOBS) as pool:
        list(pool.map(lambda shard: measure(OURS, shard, WARM_UP_SPEED), shards))


def ratio(ours: float | str, vulkan: float | str) -> float:
    """Zero where either has no figure."""
    return 0 if isinstance(ours, str) or isinstance(vulkan, str) else ours / vulkan


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench ops", add_help=False)
    parser.add_argument("names", nargs="*")
    names = [name.split(":")[0].upper() for name in parser.parse_args().names]
    cases = {line.split()[-1]: line for line in (KIT / "op-cases.txt").read_text().splitlines()}
    if unknown := set(names) - set(cases):
        sys.exit(f"bench: no case for {' '.join(unknown)}; choose from: {' '.join(cases)}")
    cases = {name: line for name, line in cases.items() if not names or name.split(":")[0] in names}

    warm_up(cases)
    ours, vulkan = (measure(backend, cases, SURVEY_SPEED) for backend in (OURS, VULKAN))

    def worst_first() -> list[str]:
        return sorted(cases, key=lambda name: -ratio(ours[name], vulkan[name]))

    confirmed = {name: cases[name] for name in worst_first()[:CONFIRMED]}
    ours |= measure(OURS, confirmed, 1)
    vulkan |= measure(VULKAN, confirmed, 1)

    print("| Op | This library, µs | Vulkan, µs | Ratio of times |\n|---|--:|--:|--:|")
    for name in worst_first():
        pair = ours[name], vulkan[name]
        cells = [time if isinstance(time, str) else f"{time:,.1f}" for time in pair]
        quotient = f"{ratio(*pair):.2f}" if ratio(*pair) else ""
        print(f"| {name} | {' | '.join(cells)} | {quotient} |")
    if missing := [name for name, time in ours.items() if isinstance(time, str)]:
        sys.exit(f"bench: this library did not run {' '.join(missing)}")


if __name__ == "__main__":
    main()
