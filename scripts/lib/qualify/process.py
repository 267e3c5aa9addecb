"""Runs a program that may crash or hang."""

import os
import pty
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Longer than the library waits for a GPU, so that it gets to say what is wrong.
PATIENCE_SECONDS = 900
# With which the library ends a program.
DEVICE_FAILED = 75


@dataclass(frozen=True)
class Outcome:
    output: str
    log: str
    status: int | None  # none if it hung

    @property
    def crashed(self) -> bool:
        return self.status is None or self.status < 0 or self.status == DEVICE_FAILED

    @property
    def ending(self) -> str:
        if self.status is None:
            return f"was silent for {PATIENCE_SECONDS} seconds"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"ended with status {self.status}"

    def trouble(self) -> str:
        """How it ended, and its last words."""
        lines = [line for line in self.log.splitlines() if line.strip()]
        lines = [line for line in lines if "failed to enumerate" not in line]
        return "\n".join([f"It {self.ending}.", *lines[-6:]])


def run(command: Sequence[str | Path], folder: Path, on_line: Callable[[], None]) -> Outcome:
    # On a terminal a program writes line by line, so a crash loses nothing that it printed.
    ours, theirs = pty.openpty()
    output, hung = b"", False
    with tempfile.TemporaryFile() as log, os.fdopen(ours, "rb", buffering=0) as terminal:
        child = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=theirs, stderr=log
        )
        os.close(theirs)
        try:
            with suppress(OSError):  # how a terminal says that its last writer has gone
                while not (hung := not select.select([terminal], [], [], PATIENCE_SECONDS)[0]):
                    piece = terminal.read(1 << 16)
                    output += piece
                    for _ in range(piece.count(b"\n")):
                        on_line()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0 if hung else 60)
        finally:
            child.kill()  # with no wait after, since a process stuck in the GPU's driver never ends
        log.seek(0)
        text = log.read().decode(errors="replace")
    return Outcome(output.decode(errors="replace").replace("\r", ""), text, child.returncode)
