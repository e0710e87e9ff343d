"""Benchmarks against other engines; see docs/performance.md."""

import os
import sys

# These libraries report their usage unless they are told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
