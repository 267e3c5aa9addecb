"""Keeps the benchmark's models, which together may not fit on the disk.

As a program, it is `scripts/bench model`.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backends import BenchError

import synthetic
from synthetic_shapes import Shape
from synthetic_tensors import list_tensors

DISK = Path(os.environ["GGML_LAB"], "bench")
MEMORY = Path("/dev/shm")
# Left free for the build of ggml-cuda, the caches of kernels and the programs that are measured.
SPARE_DISK, SPARE_MEMORY = 4 << 30, 16 << 30


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape

    @staticmethod
    def parse(text: str, layers: int | None) -> "Model":
        """Takes NAME or NAME:TYPE. Raises ValueError."""
        name, _, weights = text.partition(":")
        return Model(name, synthetic.choose_shape(name, weights, layers))

    @property
    def path(self) -> Path:
        return DISK / f"{self.name}-{self.shape.weights.lower()}-{self.shape.layers}-layers.gguf"

    @property
    def size(self) -> int:
        return sum(tensor.size_in_bytes for tensor in list_tensors(self.shape))

    def fits_on_disk(self) -> bool:
        return shutil.disk_usage(DISK).free >= self.size + SPARE_DISK

    def fits_in_memory(self) -> bool:
        available = re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
        if not available or not os.access(MEMORY, os.W_OK):
            return False
        room = min(shutil.disk_usage(MEMORY).free, int(available[1]) * 1024 - SPARE_MEMORY)
        return room >= self.size * 1.01  # the header takes a little

    def write(self, path: Path) -> None:
        print(f"==> Writing {path}, {self.size / 1e9:.1f} GB", file=sys.stderr)
        draft = path.with_suffix(".draft")
        try:
            synthetic.write(self.shape, draft)
            # Otherwise Linux writes it back while something is being timed.
            with draft.open("rb") as file:
                os.fsync(file)
            draft.rename(path)
        except OSError as error:
            raise BenchError(f"cannot write {path}: {error}") from error
        finally:
            draft.unlink(missing_ok=True)


def on_disk(model: Model, upcoming: Iterable[Model] = ()) -> Path:
    """Deletes other models if it needs their room, the upcoming ones last."""
    if model.path.exists():
        return model.path
    wanted = {other.path for other in upcoming}
    others = [*DISK.glob("*-layers.draft"), *DISK.glob("*-layers.gguf")]
    others.sort(key=lambda path: (path in wanted, path.stat().st_mtime))
    while not model.fits_on_disk():
        if not others:
            raise BenchError(f"{DISK} has no room for {(model.size + SPARE_DISK) / 1e9:.0f} GB")
        print(f"==> Deleting {others[0]} to make room", file=sys.stderr)
        others.pop(0).unlink()
    model.write(model.path)
    return model.path


@contextmanager
def borrow(model: Model, upcoming: Iterable[Model]) -> Iterator[Path]:
    """A model that is not on the disk yet goes into memory if it fits, which is quicker."""
    if model.path.exists() or not model.fits_in_memory():
        yield on_disk(model, upcoming)
        return
    with tempfile.TemporaryDirectory(prefix="ggml-sycl-bench-", dir=MEMORY) as folder:
        path = Path(folder, model.path.name)
        model.write(path)
        yield path


def main() -> None:
    try:
        layers = int(sys.argv[2]) if len(sys.argv) > 2 else None
        print(on_disk(Model.parse(sys.argv[1], layers)))
    except (ValueError, BenchError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
