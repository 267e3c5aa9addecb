"""Runs a program under Intel's driver, and reads what was compiled and what was measured."""

import json
import re
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CHECKSUM_BYTES = 16
# They run once for each weight, and not for each token.
REORDERS = re.compile(r"^reorder$|reorder_qw")
SYCL_PLUMBING = {
    "props_kernel",
    "lauch_kernel",
    "nd_item",
    "half_impl",
    "ggml_sycl_esimd",
    "ggml_type",
}


@dataclass(frozen=True)
class Binary:
    """One of our variants, as Intel's compiler built it."""

    variant: str
    spilled_bytes: int
    has_dpas: bool


@dataclass(frozen=True)
class Launch:
    """The counts of a sample are scaled to the whole grid."""

    kernel: str
    variant: str
    groups: int
    is_sampled: bool
    counts: dict[str, float]
    resident_threads: int
    thread_slots: int
    microseconds: float
    busy: dict[str, float]


def execute(place: str, library: Path, settings: list[str], program: list[str]) -> str:
    command = [f"{ROOT}/scripts/on", place, f"GGML_BACKEND_PATH={library}", *settings, *program]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        last_lines = "\n".join(done.stderr.splitlines()[-5:])
        sys.exit(f"kernel-report: {Path(program[0]).name} failed on {place}:\n{last_lines}")
    return done.stderr


def read_binaries(log: str, cache: Path) -> dict[int, Binary]:
    """By their CRC-32, as the emulator knows them. A binary has its description as text."""
    binaries = {}
    for key, variant in re.findall(r"ggml-sycl: compiling (\w+): (.*)", log):
        code = (cache / f"{key}.bin").read_bytes()[CHECKSUM_BYTES:]
        # Private arrays that did not stay in registers cost as much as spills.
        spilled = sum(map(int, re.findall(rb"(?:spill|private)_size: +(\d+)", code)))
        has_dpas = re.search(rb"has_dpas: +true", code) is not None
        binaries[zlib.crc32(code)] = Binary(variant, spilled, has_dpas)
    return binaries


def readable(name: str) -> str:
    """SYCL names a kernel after the type of a lambda. The first functions in that say enough."""
    demangled = subprocess.run(["c++filt", name], capture_output=True, text=True, check=True).stdout
    words = dict.fromkeys(re.findall(r"\b[a-z]\w*_\w+", demangled))
    return " ".join([word for word in words if word not in SYCL_PLUMBING][:2]) or name


def read_launches(report: Path, binaries: dict[int, Binary]) -> list[Launch]:
    records = [json.loads(line) for line in report.read_text().splitlines()]
    names = {name: readable(name) for name in {record["kernel"] for record in records}}
    launches = []
    for record in records:
        name, binary = names[record["kernel"]], binaries.get(record["module"])
        estimate, scale = record["estimate"], record["groups"] / record["groups_run"]
        counts = record["counts"] | {key: estimate[key] for key in ["l2_lines", "dram_lines"]}
        launch = Launch(
            kernel=name,
            variant=binary.variant if binary else name,
            groups=record["groups"],
            is_sampled=scale > 1,
            counts={key: count * scale for key, count in counts.items()},
            resident_threads=record["resident_threads"],
            thread_slots=record["thread_slots"],
            microseconds=estimate["microseconds"],
            busy=estimate["busy"],
        )
        if not REORDERS.search(name):
            launches.append(launch)
    return launches


def run(
    chip: str, library: Path, programs: list[list[str]], sample: int | None
) -> tuple[list[Binary], list[Launch]]:
    """Without a sample size, nothing runs."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        report.touch()
        # Only with an empty cache does the log name each variant's file.
        settings = [f"SYCL_CACHE_DIR={folder}", "GGML_SYCL_DEBUG=1", "GGML_SYCL_SELF_CHECK=0"]
        settings += ["GGML_SYCL_TIMEOUT=0", f"XE_EMULATOR_REPORT={report}"]
        settings += ["XE_EMULATOR_ESTIMATE=1", f"XE_EMULATOR_SAMPLE={sample}"]
        place = f"{'driver' if sample is None else 'emu'}:{chip}"
        log = "".join(execute(place, library, settings, program) for program in programs)
        binaries = read_binaries(log, Path(folder, "ggml-sycl"))
        launches = read_launches(report, binaries)
    return [
        binary for binary in binaries.values() if not REORDERS.search(binary.variant.split()[0])
    ], launches
