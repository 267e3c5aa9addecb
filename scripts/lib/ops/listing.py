"""Asks test-backend-ops which cases it has, and which of them a backend takes."""

import csv
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
RESULT = re.compile(r"  (\w+\(.*\)): (?:\x1b\[[\d;]*m)?(OK|FAIL|not supported)")


@dataclass(frozen=True)
class Case:
    name: str  # OP(PARAMETERS)
    declined_by: frozenset[str]
    cost: int = 0  # as ctest/suite/list_cases.c estimates it

    @property
    def op(self) -> str:
        return self.name.partition("(")[0]


def program(place: str, *settings: str) -> list[str]:
    """The command that starts test-backend-ops with these variables."""
    if place == "kit":
        return ["env", *settings, f"{ROOT}/scripts/bench", "run", "ours", "test-backend-ops"]
    return [f"{ROOT}/scripts/on", place, *settings, "test-backend-ops"]


def support_report(command: list[str], backend: str) -> tuple[list[Case], str]:
    """The host's own report, in its order, and the log."""
    arguments = ["support", "-b", backend, "--output", "csv"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    rows = [row for row in csv.reader(done.stdout.splitlines()) if row[:1] == [backend]]
    if done.returncode or not rows:
        sys.exit(f"test-backend-ops lists no case for {backend}:\n{done.stderr[-2000:]}")
    refusals = {"1": frozenset[str](), "0": frozenset([backend])}
    return [Case(f"{row[1]}({row[2]})", refusals[row[4]]) for row in rows], done.stderr


def test_cases(command: list[str], ops: str | None) -> list[Case]:
    """All that a run would try, from a command that preloads ctest/suite/list_cases.c."""
    arguments = ["-b", "SYCL0", *(["-o", ops] if ops else [])]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    cases = []
    declined_by: set[str] = set()
    cost = 0
    for line in done.stdout.splitlines():
        if line.startswith("declined by "):
            declined_by.add(line.split()[-1])
        elif line.startswith("costs "):
            cost = int(line.split()[-1])
        elif result := RESULT.match(line):
            cases.append(Case(result[1], frozenset(declined_by), cost))
            declined_by.clear()
    if "backends passed" not in done.stdout:
        sys.exit(f"test-backend-ops did not list its cases for SYCL0:\n{done.stderr[-2000:]}")
    if not cases:
        sys.exit(
            f"test-backend-ops has no case of {ops or 'any op'} for SYCL0:\n{done.stderr[-2000:]}"
        )
    return cases
