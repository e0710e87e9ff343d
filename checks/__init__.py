"""Checks of the command line against references from outside the project; see docs/testing.md."""

import os

# ONNX Runtime reports its usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
