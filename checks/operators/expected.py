"""The list of expected failures, and the rules that keep it true."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path

from checks.failure import Failure, Kind

LIST = Path(__file__).with_name("expected-failures.toml")


@dataclass(frozen=True)
class Entry:
    kind: Kind
    reason: str
    tests: Sequence[str]
    mentions: str = ""


def read(text: str) -> list[Entry]:
    return [Entry(Kind(kind), **entry) for kind, entries in tomllib.loads(text).items() for entry in entries]


def assign(entries: list[Entry], names: list[str]) -> tuple[dict[str, Entry], list[str]]:
    """The entry of each listed test, and the faults of the list itself."""
    assigned: dict[str, Entry] = {}
    faults = []
    for entry in entries:
        if not entry.reason.strip() or not entry.tests:
            faults.append(f"an entry needs both a reason and tests: {entry}")
        for pattern in entry.tests:
            if not (found := matching(names, pattern)):
                faults.append(f"{pattern} matches no test")
            faults += [f"{name} is listed twice" for name in found if name in assigned]
            assigned |= dict.fromkeys(found, entry)
    return assigned, faults


def surprise(failure: Failure | None, entry: Entry | None) -> str | None:
    """How a test's outcome departs from the list, if it does."""
    if entry is None:
        return str(failure) if failure else None
    if failure is None:
        return f"passed, but is listed as {entry.kind}: {entry.reason}"
    if failure.kind != entry.kind:
        return f"listed as {entry.kind}, but {failure}"
    if entry.mentions not in failure.detail:
        return f"listed as mentioning {entry.mentions!r}, but {failure}"
    return None
