"""What the benchmarks compare."""

from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"
KIT = BENCH.parents[1] / "kit"


@dataclass(frozen=True)
class Backend:
    argument: str  # of `scripts/bench run`
    name: str  # in ggml
    title: str  # in tables
    library: Path | None = None  # if it is a build of ours

    @property
    def device(self) -> str:
        return f"{self.name}0"


OURS = Backend("ours", "SYCL", "This library", KIT / "libggml_sycl.so")
CUDA = Backend("cuda", "CUDA", "CUDA")
VULKAN = Backend("vulkan", "Vulkan", "Vulkan")
PEERS = {peer.argument: peer for peer in (CUDA, VULKAN)}


def earlier_build(library: Path) -> Backend:
    return Backend(str(library.resolve()), OURS.name, "Earlier build", library)


class BenchError(Exception):
    """A run failed, or did not measure what it was meant to."""
