import os
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

# These libraries report their usage unless they are told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

DIGITS = Path(__file__).parents[3] / "examples" / "digits"


@pytest.fixture(scope="session")
def digits():
    return DIGITS / "digits.onnx"


@pytest.fixture(scope="session")
def records():
    """The images of digits, and which digit each is."""
    rows = np.fromfile(DIGITS / "digits.bin", np.uint8).reshape(-1, 65)
    return rows[:, :64].reshape(-1, 1, 8, 8).astype(np.float32), rows[:, 64]


@pytest.fixture(scope="session")
def graph():
    """Makes a model from a graph in ONNX's text form."""
    return lambda text: onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> main {text}')


@pytest.fixture
def affine(graph):
    return graph("""
        (float[batch, 3] pixels, int64[batch] shift) => (float[batch, 3] y, int64[batch] next)
        <float[3] w = {1, 2, 3}, int64 one = {1}> {
            y = Mul(pixels, w)
            next = Add(shift, one)
        }""")
