"""Measures peak resident memory."""

import subprocess
import sys
from pathlib import Path


def peak_bytes(*command: str) -> int:
    # A child of this process would inherit Python's own peak, so the small GNU time starts it.
    finished = subprocess.run(["time", "--format=%M", *command], capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(f"{' '.join(command)} failed\n{finished.stderr}")
    return int(finished.stderr.split()[-1]) * 1024


def peaks_above_idle(program: Path, names: list[str], flags: list[str]) -> dict[str, int]:
    """Runs each case in a process of its own."""
    idle = peak_bytes(str(program), *flags, "--idle")
    return {name: peak_bytes(str(program), *flags, "--untimed", name) - idle for name in names}
