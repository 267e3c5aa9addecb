"""Prints a table of the kernels in a cache folder. `scripts/kernel-report` fills that folder.

usage: machine_code.py CHIP LOG CACHE_FOLDER
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHECKSUM_BYTES = 16
LANES = 16
DP4A_VALUES = 4
DPAS = r"dpas\.8x8"
XE2_OR_LATER = {"bmg", "lnl", "ptl"}
OCLOC_NAMES = {"bmg": "bmg-g21", "lnl": "lnl-m", "ptl": "ptl-h", "dg2": "acm-g10", "mtl": "mtl-h"}


@dataclass(frozen=True)
class Kernel:
    variant: str
    spilled_bytes: int
    main_loop: list[str]
    dpas: int
    register_bytes: int

    def constant(self, name: str) -> int:
        found = re.search(rf"\b{name}=(\d+)", self.variant)
        return int(found[1]) if found else 0

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.main_loop)

    def weight_bytes(self) -> int:
        """What one thread reads in a turn of `mul_mat_vec_q`'s main loop."""
        header = (ROOT / "spirv/quant/formats" / f"{self.variant.split()[1]}.h").read_text()
        values, size = map(int, re.findall(r"#define \w+_BLOCK_(?:VALUES|BYTES) (\d+)", header))
        # The compiler may have unrolled the loop, so LOADS does not tell.
        row_values = DP4A_VALUES * self.count("dp4a") // self.constant("COLUMNS")
        return LANES * size * row_values // values

    def loaded_bytes(self) -> int:
        """What a turn of the main loop reads, from memory or SLM."""
        registers = re.findall(r"rd:(\d+); load", "\n".join(self.main_loop))
        return self.register_bytes * sum(map(int, registers))

    def vector_figures(self) -> list[str]:
        if not self.variant.startswith("mul_mat_vec_q"):
            return ["", "", ""]
        # Xe-LP's older messages do not show their width.
        wide_loads = self.count(r"load\.ugm\.d32x4\.") if self.count(r"load\.ugm") else ""
        per_byte = len(self.main_loop) / self.weight_bytes()
        return [str(wide_loads), str(self.count("dp4a")), f"{per_byte:.2f}"]

    def matrix_figures(self) -> list[str]:
        if not self.dpas:
            return ["", "", ""]
        dpas = self.count(DPAS)
        others = len(self.main_loop) - dpas
        return [str(dpas), f"{others / dpas:.1f}", f"{self.loaded_bytes() / dpas:.0f}"]

    def row(self) -> str:
        figures = " | ".join(self.vector_figures() + self.matrix_figures())
        return f"| {self.variant} | {self.spilled_bytes} | {figures} |"


def main_loop(assembly: str) -> list[str]:
    """The instructions between a label and a jump back to it that have the most dpas or dp4a."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops: list[list[str]] = []
    for line in assembly.splitlines():
        if label := re.fullmatch(r"(L\d+):", line):
            labels[label[1]] = len(instructions)
        elif line.strip():
            instructions.append(line)
            targets = re.findall(r"\bL\d+\b", line) if re.search("jmpi|goto|while", line) else []
            loops += [instructions[labels[target] :] for target in targets if target in labels]
    multiply = "dpas" if "dpas" in assembly else "dp4a"
    return max(loops, key=lambda loop: ("".join(loop).count(multiply), -len(loop)), default=[])


def disassemble(chip: str, variant: str, cached: Path) -> Kernel:
    binary, folder = cached.with_suffix(".elf"), cached.with_suffix("")
    binary.write_bytes(cached.read_bytes()[CHECKSUM_BYTES:])
    ocloc = [str(ROOT / "scripts/on"), f"driver:{chip}", "ocloc", "disasm", "-file", str(binary)]
    ocloc += ["-device", OCLOC_NAMES.get(chip, chip), "-dump", str(folder)]
    subprocess.run(ocloc, check=True, capture_output=True)
    # Private arrays that did not stay in registers cost as much as spills.
    sizes = re.findall(r"(?:spill|private)_size: +(\d+)", (folder / ".ze_info").read_text())
    assembly = (folder / f".text.{variant.split()[0]}.asm").read_text()
    register_bytes = 64 if chip in XE2_OR_LATER else 32
    dpas = assembly.count("dpas")
    return Kernel(variant, sum(map(int, sizes)), main_loop(assembly), dpas, register_bytes)


def main(chip: str, log: str, cache: str) -> None:
    built = dict(re.findall(r"ggml-sycl: compiling (\w+): (.*)", Path(log).read_text()))
    kernels = [
        disassemble(chip, variant, Path(cache) / f"{key}.bin")
        for key, variant in sorted(built.items(), key=lambda item: item[1])
        if not variant.startswith("reorder")
    ]
    headings = ["Spilled bytes", "16-byte loads", "dp4a", "Instructions a weight byte"]
    headings += ["dpas", "Other instructions a dpas", "Bytes loaded a dpas"]
    print(f"| Kernel | {' | '.join(headings)} |")
    print("|---|" + "--:|" * len(headings))
    print(*(kernel.row() for kernel in kernels), sep="\n")
    if not kernels or any(kernel.spilled_bytes for kernel in kernels):
        sys.exit(
            f"kernel-report: {'some kernels spill' if kernels else 'nothing was built'} on {chip}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
