"""Runs castnet and the C tools, with limits on time and memory."""

import os
import subprocess
from pathlib import Path

from checks.failure import Failure, Kind

GIB = 1 << 30


def castnet(profile: str = "debug") -> Path:
    """The binary that $CASTNET names, or else the one that Cargo builds for `profile`."""
    return Path(os.environ.get("CASTNET") or Path(__file__).parents[1] / "target" / profile / "castnet")


def execute(*command: object, seconds: float = 300, memory: int | None = 8 * GIB) -> subprocess.CompletedProcess[str]:
    limit = ["prlimit", f"--data={memory}"] if memory else []
    words = [*limit, *map(str, command)]
    try:
        return subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Failure(Kind.CRASHED, f"no answer in {seconds} s") from None


def output_of(done: subprocess.CompletedProcess[str]) -> str:
    """What a command printed, provided that it succeeded."""
    if done.returncode:
        raise Failure(Kind.CRASHED, f"exit status {done.returncode}: {done.stderr}")
    return done.stdout


def succeed(*command: object) -> str:
    return output_of(execute(*command))
