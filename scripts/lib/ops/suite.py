"""`scripts/ops suite`. test-backend-ops passes when it skips everything, so this counts."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from listing import RESULT, ROOT, Case, program, test_cases

# A shard's names are one argument, and Linux takes 128 KiB. Each start costs the host a second.
SHARD_CASES = 300
SHARD_SECONDS = 3600
# The most that a case of --quick may cost. The CPU device takes about a second for that.
QUICK_COST = 8_000_000
# A program goes on after these: the simulated driver only notes a mistake, and the library
# replaces a kernel that fails its proof.
COMPLAINT = re.compile(
    r"^ze-sim: (?:violation|leak):.*|ggml-sycl: .* computes wrongly.*", re.MULTILINE
)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/ops suite", add_help=False)
    parser.add_argument("place")
    parser.add_argument("--library", type=Path)
    parser.add_argument("--jobs", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1))
    parser.add_argument("--minutes", type=float, default=float("inf"))
    parser.add_argument("--ops", type=str.upper)
    parser.add_argument("--only", type=re.compile, default="")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--largest", type=int)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--journal", type=Path)
    parser.add_argument("--views", choices=["near", "far"])
    parser.add_argument("--beyond-cpu", action="store_true")
    parser.add_argument("--upstream", type=Path)
    return parser.parse_args()


class Host:
    """test-backend-ops in one place, with libraries of ctest/suite/ between it and its backends."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        kit = ROOT / ("kit/ggml-1.0" if os.environ.get("GGML_HOST") == "1.0" else "kit")
        self.folder = kit if options.place == "kit" else folder

    def command(self, *preloads: str) -> list[str]:
        libraries = [self.folder / f"{name}.so" for name in preloads]
        for library in libraries:
            if not library.exists():
                source = ROOT / f"ctest/suite/{library.stem}.c"
                compiler = ROOT / "scripts/host-cc"
                subprocess.run([compiler, library, source, "-O1", "-shared"], check=True)
        upstream = self.options.upstream
        return program(
            self.options.place,
            *([f"GGML_BACKEND_PATH={upstream.resolve()}"] if upstream else []),
            f"LD_PRELOAD={':'.join(map(str, libraries))}",
            f"VIEWS_SEED={self.options.seed}",
            f"VIEWS_FAR={self.options.views == 'far':d}",
            # The reference's idle threads would spin on the processors that the device needs.
            "OMP_WAIT_POLICY=passive",
        )


def is_small(case: Case, largest: int) -> bool:
    # The second condition is a batch of 700 lookups of 100 rows.
    sizes = re.findall(r"(?<!max_period=)(?<=[=,\[])\d+(?=[,\])])", case.name)
    return all(int(size) <= largest for size in sizes) and "be1=700" not in case.name


def sample(cases: list[Case], options: argparse.Namespace) -> list[str]:
    """Chooses among the cases of one op, and keeps their order."""

    def random_rank(name: str) -> bytes:
        return hashlib.md5(f"{options.seed}{name}".encode()).digest()

    if options.quick:
        # An op whose cases are all costly keeps the cheapest.
        limit = max(QUICK_COST, min(case.cost for case in cases))
        cases = [case for case in cases if case.cost <= limit]
    names = list(dict.fromkeys(case.name for case in cases))
    chosen = set(sorted(names, key=random_rank)[: options.sample])
    return [name for name in names if name in chosen]


def choose(options: argparse.Namespace, host: Host) -> list[str]:
    """Op by op, in the host's order, in which neighbours tend to share their kernels."""
    cases = test_cases(host.command("list_cases"), options.ops)
    if options.beyond_cpu:
        on_copies = test_cases(host.command("list_cases", "on_copies"), options.ops)
        cases = [copied for case, copied in zip(cases, on_copies, strict=True) if case.declined_by]
    by_op: dict[str, list[Case]] = {}
    for case in cases:
        fits = options.largest is None or is_small(case, options.largest)
        if fits and not case.declined_by and options.only.match(case.name):
            by_op.setdefault(case.op, []).append(case)
    if not by_op:
        sys.exit(f"none of {len(cases)} cases is both wanted, and taken by SYCL0 and the CPU")
    return [name for own in by_op.values() for name in sample(own, options)]


class Suite:
    """The journal has a line for each case that ran. The host lists some cases twice."""

    def __init__(self, command: list[str], journal: Path, minutes: float) -> None:
        self.command = command
        self.journal = journal
        self.deadline = time.monotonic() + 60 * minutes
        self.lock = threading.Lock()
        self.views: Counter[str] = Counter()
        journal.parent.mkdir(parents=True, exist_ok=True)
        journal.touch()

    def results(self) -> list[tuple[str, str]]:
        return re.findall(r"^(.+)\t(.+\))$", self.journal.read_text(), re.MULTILINE)

    def forget_failures(self, names: set[str]) -> None:
        results = self.results()
        failed = {name for outcome, name in results if outcome != "OK"} & names
        draft = self.journal.with_name(f"{self.journal.name}.draft")
        draft.write_text("".join(f"{o}\t{name}\n" for o, name in results if name not in failed))
        draft.replace(self.journal)

    def run(self, names: list[str]) -> None:
        seconds = min(SHARD_SECONDS, self.deadline - time.monotonic())
        if not names or seconds <= 0:
            return
        limit = ["timeout", "--foreground", str(seconds)]
        command = [*limit, *self.command, "-b", "SYCL0", "-o", ",".join(names)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        results = [(outcome, name) for name, outcome in RESULT.findall(done.stdout)]
        ran = {name for _, name in results}
        missing = [name for name in names if name not in ran]
        report = [line for line in done.stdout.splitlines() if "FAIL" in line and "): " in line]
        complaints = COMPLAINT.findall(done.stderr)
        was_stopped = time.monotonic() > self.deadline
        if missing and len(names) == 1 and not was_stopped:
            results = [("crashed", missing.pop())]
            report.append(f"{names[0]} ended with {done.returncode}:\n{done.stderr[-1000:]}")
        elif complaints or (done.returncode and not (missing or report or was_stopped)):
            results = [("in a faulty shard", name) for _, name in results]
            report += [*complaints[:10], f"a shard ended with {done.returncode}"]

        with self.lock, self.journal.open("a") as journal:
            journal.writelines(f"{outcome}\t{name}\n" for outcome, name in results)
            for op, count in re.findall(r"^views: (\w+) (\d+)$", done.stderr, re.MULTILINE):
                self.views[op] += int(count)
            print(*report, sep="\n", end="\n" if report else "", flush=True)
        # The first case without a result is the likely cause of a crash, and runs alone.
        self.run(missing[:1])
        self.run(missing[1:])


def default_journal(options: argparse.Namespace) -> Path:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("GGML_SYCL_"))
    views = options.views and (options.views, options.seed)
    library = (options.upstream or options.library).read_bytes()
    key = hashlib.md5(library + repr((settings, views)).encode()).hexdigest()
    host = os.environ.get("GGML_HOST", "0.27")
    return Path(os.environ["GGML_LAB"], "suite", f"{options.place}-{host}-{key[:12]}")


def main() -> None:
    options = read_options()
    with tempfile.TemporaryDirectory() as folder:
        host = Host(options, Path(folder))
        chosen = choose(options, host)
        preloads = {"as_views": options.views, "on_copies": options.beyond_cpu}
        command = host.command(*(name for name, is_wanted in preloads.items() if is_wanted))
        journal = Path(folder, "journal") if options.quick else default_journal(options)
        suite = Suite(command, options.journal or journal, options.minutes)
        suite.forget_failures(wanted := set(chosen))
        passed = {name for _, name in suite.results()}
        left = [name for name in chosen if name not in passed]
        kept = "" if options.quick else f", into {suite.journal}"
        print(f"{len(left)} of {len(chosen)} cases to run{kept}", flush=True)
        shards = [left[start : start + SHARD_CASES] for start in range(0, len(left), SHARD_CASES)]
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(suite.run, shards))
        results = [(outcome, name) for outcome, name in suite.results() if name in wanted]

    failures = [f"{outcome}: {name}\n" for outcome, name in results if outcome != "OK"]
    unrun = len(wanted - {name for _, name in results})
    print(*failures, sep="", end="")
    if options.views:
        refusing = sorted(op for op, count in suite.views.items() if not count)
        print(f"operands as views: {suite.views.total()}; ops that took none:", *refusing)
    if options.sample or options.views:
        print(f"GGML_TEST_SEED={options.seed} repeats this choice")
    print(f"passed {len(results) - len(failures)}, failed {len(failures)}, left {unrun}")
    sys.exit(1 if failures or unrun or not results else 0)


if __name__ == "__main__":
    main()
