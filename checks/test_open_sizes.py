"""A model that is compiled once gives ONNX Runtime's answers at each of its sizes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from checks.case import Settings, Tensors, read_tensors, write_tensors
from checks.command import castnet, succeed
from checks.compare import compare
from checks.onnx_runtime import run_onnx_runtime
from checks.open_models import CONSTANTS, FILLED_MODELS, INPUTS, MODELS

RANGES = {"b": "0..3", "n": "0..7", "m": "0..5"}
FILLED = [{"b": 1, "n": 1, "m": 1, "k": 0}, {"b": 3, "n": 7, "m": 5, "k": 6}, {"b": 2, "n": 3, "m": 4, "k": -3}]
EMPTY = [{"b": 2, "n": 0, "m": 3, "k": 1}, {"b": 0, "n": 2, "m": 0, "k": -1}]


def parse(nodes: str) -> onnx.ModelProto:
    names = dict.fromkeys(re.findall(r"\w+", re.sub(r'"[^"]*"', "", nodes)))
    inputs = ", ".join(f"{ty} {name}" for name, ty in INPUTS.items() if name in names)
    header = '<ir_version: 10, opset_import: ["" : 23]>'
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => () <{CONSTANTS}> {{ {nodes} }}")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if re.fullmatch(r"y\d?", name))
    return model


def feeds(model: onnx.ModelProto, sizes: dict[str, int]) -> Tensors:
    rng = np.random.default_rng(0)
    values: Tensors = {}
    for given in model.graph.input:
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in given.type.tensor_type.shape.dim]
        values[given.name] = np.array(sizes["k"]) if given.name == "k" else rng.standard_normal(shape, np.float32)
    return values


@pytest.mark.parametrize("name", [*MODELS, *FILLED_MODELS])
def test_one_function_serves_every_size(name: str, tmp_path: Path) -> None:
    model = parse((MODELS | FILLED_MODELS)[name])
    file, stream = tmp_path / "model.onnx", tmp_path / "model.cnb"
    onnx.save(model, file)
    symbols = {dim.dim_param for given in model.graph.input for dim in given.type.tensor_type.shape.dim}
    flags = [f"--dim={symbol}={sizes}" for symbol, sizes in RANGES.items() if symbol in symbols]
    succeed(castnet(), "compile", file, "-o", stream, "--bound=9", *flags)
    for number, sizes in enumerate(FILLED + EMPTY if name in MODELS else FILLED):
        given, inputs, outputs = feeds(model, sizes), tmp_path / f"in{number}", tmp_path / f"out{number}"
        write_tensors(inputs, "input", given.items())
        succeed(castnet(), "run", stream, "--inputs", inputs, "-o", outputs)
        expected = run_onnx_runtime(file, given)
        compare([value for _, value in read_tensors(outputs, "output")], list(expected.items()), Settings(atol=1e-4))


@pytest.mark.parametrize("node", ["y = Add(v, none)", "s = Shape(v) r = Reshape(none, s) y = Neg(r)"])
def test_an_open_size_that_meets_an_empty_tensor_must_be_zero(node: str, tmp_path: Path) -> None:
    model, file, stream = parse(f"none = Slice(w, c0, c0) {node}"), tmp_path / "model.onnx", tmp_path / "model.cnb"
    onnx.save(model, file)
    succeed(castnet(), "compile", file, "-o", stream, "--dim=n=0..7", "--dim=m=3")
    for length in (0, 2):
        inputs = tmp_path / f"in{length}"
        write_tensors(inputs, "input", feeds(model, {"n": length, "m": 3}).items())
        done = subprocess.run([castnet(), "run", stream, "--inputs", inputs], capture_output=True, check=False)
        assert done.returncode == (1 if length else 0), done.stderr
