"""Files with several ways in, which share weights and variables."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from checks.command import castnet, execute, succeed
from checks.tflite.model import Model, options
from checks.tflite.test_control import LIKE, SHAPE, assign, initialize, read

FEATURES = 512
DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"


@pytest.fixture
def model(m: Model, tmp_path: Path) -> Path:
    """`add` and `total` share a variable, and `project` and `total` a matrix. Nothing can run `other`."""
    initialize(m, "sum")
    x, scale = m.input(SHAPE), m.input((1,))
    assign(m, "sum", m.op("ADD", [read(m, "sum"), m.op("MUL", [x, scale], options("Mul"), LIKE)], options("Add"), LIKE))
    m.sign("add", {"scale": scale, "x": x}, {"x": read(m, "sum")})

    project, total, other = Model(m), Model(m), Model(m)
    weights = project.constant(m.random((FEATURES, 3)))
    x = project.open((range(1, 4), 3))
    project.sign(
        "project", {"x": x}, {"y": project.op("FULLY_CONNECTED", [x, weights, None], options("FullyConnected"))}
    )
    same = total.tensor((FEATURES, 3), "float32")
    same.table.buffer = weights.table.buffer
    total.op_many("CALL_ONCE", [], m.graph.operators[0].builtinOptions, [])
    offset = total.input(SHAPE)
    moved = total.op("ADD", [read(total, "sum"), offset], options("Add"), LIKE)
    y = total.op("FULLY_CONNECTED", [moved, same, None], options("FullyConnected"))
    total.sign("total", {"offset": offset}, {"y": y, "again": y})
    x = other.input((3,), "int32")
    other.sign("other", {"x": x}, {"y": other.op_many("UNIQUE", [x], options("Unique"), [LIKE] * 2)[0]})
    (tmp_path / "model.tflite").write_bytes(m.serialize())
    return tmp_path / "model.tflite"


def inspect(*arguments: object) -> dict:
    return dict(json.loads(succeed(castnet(), "inspect", *arguments, "--json")))


def test_the_default_is_the_first_subgraph_with_its_own_names(m, model):
    description = inspect(model)
    assert description["signatures"] == ["add", "project", "total", "other"]
    assert "signatures add, project, total, other" in succeed(castnet(), "inspect", model)
    [function] = description["functions"]
    assert function["name"] == "main"
    assert [tensor["name"] for tensor in function["inputs"]] == [*m.names("inputs"), "started", "sum"]


@pytest.mark.parametrize("subject", ["stream", "model"])
def test_signatures_share_their_variables(m, model, tmp_path, subject):
    flags = ["--signature=add", "--signature=total", "--signature=project", "--shape=x=1..3x3"]
    succeed(castnet(), "compile", model, *flags, "-o", tmp_path / "model.cnb")
    command = [tmp_path / "model.cnb"] if subject == "stream" else [model, *flags]
    reference, state = Interpreter(str(model)), {}
    shapes = {"add": {"x": SHAPE, "scale": (1,)}, "total": {"offset": SHAPE}, "project": {"x": (3, 3)}}
    for name in ["total", "add", "project", "add", "total"]:
        feeds = {key: m.random(shape) for key, shape in shapes[name].items()}
        np.savez(tmp_path / "in.npz", **feeds, **state)
        succeed(
            castnet(), "run", *command, "--function", name, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
        )
        found = dict(np.load(tmp_path / "out.npz"))
        state |= {key: found.pop(key) for key in ("started", "sum") if name != "project"}
        expected = reference.get_signature_runner(name)(**feeds)
        assert sorted(found) == sorted(key + "_" * (key in feeds) for key in expected)
        for key, value in found.items():
            np.testing.assert_allclose(value, expected[key.rstrip("_")], rtol=1e-4, atol=1e-5)


def test_signatures_share_their_weights(model):
    both = inspect(model, "--signature=project", "--signature=total", "--signature=project")
    assert [function["name"] for function in both["functions"]] == ["project", "total"]
    assert both["weights_bytes"] // (12 * FEATURES) == 1


def test_verify_and_bench_take_a_signature(model):
    assert "ok    again" in succeed(castnet(), "verify", model, "--signature=total")
    report = succeed(castnet(), "bench", model, "--signature=project", "--signature=add", "--seconds=0", "--json")
    assert json.loads(report)["function"] == "project"


def test_a_stream_does_not_pass_inputs_on_to_another_signature(model, tmp_path):
    succeed(castnet(), "compile", model, "--signature=project", "--signature=total", "-o", tmp_path / "model.cnb")
    np.save(tmp_path / "x.npy", np.zeros((5, 3), "float32"))
    assert '"x" must be' in execute(castnet(), "run", tmp_path / "model.cnb", "--input", tmp_path / "x.npy").stderr


def test_mistakes_are_explained(m, model):
    def error(path: Path, name: str) -> str:
        return execute(castnet(), "compile", path, "--signature", name, "-o", model.with_suffix(".cnb")).stderr

    assert 'no signature "totl": it has ["add", "project", "total", "other"]' in error(model, "totl")
    assert "UNIQUE" in error(model, "other")
    assert "only a TFLite file has signatures" in error(DIGITS, "add")
    m.file.signatureDefs[0].inputs[0].tensorIndex = 99
    m.file.signatureDefs[1].subgraphIndex = 99
    model.write_bytes(m.serialize())
    assert '"scale" refers to tensor 99' in error(model, "add")
    assert "no subgraph 99" in error(model, "project")
    assert inspect(model)["functions"]


def test_a_signature_without_call_once_leaves_the_start_to_the_others(m, model, tmp_path):
    total = m.file.subgraphs[m.file.signatureDefs[2].subgraphIndex]
    del total.operators[0]
    model.write_bytes(m.serialize())
    np.save(tmp_path / "x.npy", m.random(SHAPE))
    succeed(castnet(), "run", model, "--signature=total", "--input", tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert not np.load(tmp_path / "out.npz")["started"]
