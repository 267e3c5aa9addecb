"""`scripts/kernel-report`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import tables
from launches import ROOT, run

SHAPES = ["mul_mat", "mul_mat_id", "flash_attn", "delta_net", "conv"]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/kernel-report", add_help=False)
    parser.add_argument("chip")
    parser.add_argument("subject", nargs="*")
    parser.add_argument("--library", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--sample", type=int, default=30)
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--emulated", type=str.split, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    options.compile_only |= options.chip not in options.emulated
    for library in [options.library, options.against]:
        if library and not library.is_file():
            parser.error(f"{library} is missing")
    if options.compile_only and options.against:
        parser.error(f"--against needs the emulator, and so one of: {' '.join(options.emulated)}")
    return options


def built(name: str, folder: str) -> str:
    program = f"{folder}/{name}"
    compiler = [f"{ROOT}/scripts/host-cc", program, f"{ROOT}/ctest/{name}.c", "-O2"]
    if subprocess.run(compiler, check=False).returncode:
        sys.exit(1)
    return program


def model_runs(columns: str, model: str, settings: list[str]) -> list[list[str]]:
    """One for each type of cache, since llama-bench would also mix the types of K and V."""
    chosen = {"depth": "0", "cache": "f16"}
    for setting in settings:
        name, _, value = setting.partition("=")
        if name not in chosen or not value:
            sys.exit(f"kernel-report: {setting} is neither depth=LIST nor cache=LIST")
        chosen[name] = value
    bench = ["llama-bench", "-v", "-m", model, "-p", columns, "-d", chosen["depth"]]
    bench += ["-n", "0", "-r", "1", "--no-warmup"]
    return [[*bench, "-ctk", cache, "-ctv", cache] for cache in chosen["cache"].split(",")]


def programs_for(subject: list[str], folder: str) -> list[list[str]]:
    first, *rest = subject or ["1"]
    if first in SHAPES and rest:
        return [[built("one_op", folder), first, *rest]]
    if "(" in first:
        return [["test-backend-ops", "-b", "SYCL0", "-o", first]]
    if rest and rest[0].endswith(".gguf") and first.replace(",", "").isdigit():
        return model_runs(first, rest[0], rest[1:])
    if not first.isdigit():
        sys.exit(f"kernel-report: {first} is no batch size, case, or op with a type; see --help")
    formats = sorted(path.stem for path in ROOT.glob("spirv/quant/formats/*.h"))
    return [[built("model_kernels", folder), first, *(rest or [*formats, "f16"])]]


def main() -> None:
    options = read_options()
    with tempfile.TemporaryDirectory() as folder:
        programs = programs_for(options.subject, folder)
        sample = None if options.compile_only else options.sample * 1_000_000
        # A case compares its results, so all of it must run.
        sample = sample and (0 if programs[0][0] == "test-backend-ops" else sample)
        binaries, launches = run(options.chip, options.library.resolve(), programs, sample)
        if not (binaries if options.compile_only else launches):
            sys.exit(f"kernel-report: no kernel was launched on {options.chip}")
        if options.compile_only:
            tables.print_binaries(binaries)
        else:
            tables.print_launches(launches)
        if options.against:
            _, others = run(options.chip, options.against.resolve(), programs, sample)
            if not others:
                sys.exit(f"kernel-report: {options.against} launched no kernel")
            print(f"Against {options.against}:\n")
            tables.print_launches(others)
            tables.print_comparison(launches, others)

    spills = [f"{one.variant}: {one.spilled_bytes} bytes" for one in binaries if one.spilled_bytes]
    if spills:
        sys.exit("\n".join([f"kernel-report: some kernels spill on {options.chip}", *spills]))


if __name__ == "__main__":
    main()
