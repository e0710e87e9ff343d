"""The times of a session's runs, in Chrome's trace format."""

import json
import os
import threading
import time
from pathlib import Path

_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._start = time.perf_counter()
        self._runs: list[tuple[int, float, float]] = []

    def record(self, start: float) -> None:
        """Notes a run that began at this `perf_counter`, and has just ended."""
        if len(self._runs) < _MOST_EVENTS:
            self._runs.append((threading.get_native_id(), start - self._start, time.perf_counter() - start))

    def write(self) -> str:
        """Returns the file's path."""
        common = {"cat": "Session", "name": "model_run", "ph": "X", "pid": os.getpid(), "args": {}}
        events = [common | {"tid": tid, "ts": int(1e6 * ts), "dur": int(1e6 * dur)} for tid, ts, dur in self._runs]
        Path(self._path).write_text(json.dumps(events))
        return self._path
