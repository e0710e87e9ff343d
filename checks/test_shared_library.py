"""The manual's example of a shared library under ctypes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

from checks.command import castnet, succeed

ROOT = Path(__file__).parents[1]


def test_the_manual_calls_a_library_through_ctypes(tmp_path: Path) -> None:
    model = ROOT / "examples/digits/digits.onnx"
    succeed(castnet(), "compile", model, "--dim=batch=1", "--name=model", "-o", tmp_path / "libmodel.so")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path)

    reference = ReferenceEvaluator(str(model))
    expected = reference.run(None, {reference.input_names[0]: np.ones((1, 1, 8, 8), np.float32)})
    np.testing.assert_allclose([json.loads(printed)], np.array(expected), rtol=1e-4, atol=1e-5)
