"""The names of tensors, and the versions of operators."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from checks.command import castnet, execute, succeed
from checks.tflite.model import Check, Model, Result, options


def saved(m: Model, name: str | None, folder: Path) -> Path:
    """The model's file, in which every tensor has this name."""
    for table in m.graph.tensors:
        table.name = name
    (folder / "m.tflite").write_bytes(m.serialize())
    return folder / "m.tflite"


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "weight"),
    [(None, ["_", "_2"], ["__", "__2"], "tensor_3"), ("x", ["x", "x_2"], ["x_", "x_3"], "x_3_")],
)
def test_tensors_with_one_name_stay_apart(m, tmp_path, name, inputs, outputs, weight):
    a, b = m.input((3,)), m.input((3,))
    two, ten = (m.constant(np.full(3, value, np.float32)) for value in (2, 10))
    row = Result(shape=(3,))
    m.output(m.op("MUL", [a, two], result=row), m.op("SUB", [b, ten], result=row))
    model = saved(m, name, tmp_path)
    np.savez(tmp_path / "in.npz", **dict(zip(inputs, m.feeds, strict=True)))
    np.savez(tmp_path / "params.npz", **{weight: np.full(3, 7, np.float32)})
    for flags, subtracted in ([], 10), (["--params", tmp_path / "params.npz"], 7):
        succeed(castnet(), "run", model, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz", *flags)
        found = np.load(tmp_path / "out.npz")
        assert list(found) == outputs
        np.testing.assert_array_equal(list(found.values()), [m.feeds[0] * 2, m.feeds[1] - subtracted])


@pytest.mark.parametrize("name", [None, "started"])
def test_variables_with_one_name_stay_apart(m, tmp_path, name):
    x = m.input((3,))
    for container in "ab":
        table = options("VarHandle", container=container, sharedName=name)
        handle = m.op("VAR_HANDLE", [], table, Result("int32", shape=()))
        handle.table.type = 13
        m.op_many("ASSIGN_VARIABLE", [handle, x], None, [])
        m.output(m.op("ADD", [x, m.variable((3,), "float32")], result=Result(shape=(3,))))
    description = json.loads(succeed(castnet(), "inspect", saved(m, name, tmp_path), "--json"))
    function = description["functions"][0]
    names = list({tensor["index"]: tensor["name"] for tensor in function["inputs"] + function["outputs"]}.values())
    assert len(set(names)) == len(names) == 8 and "" not in names


def test_an_input_of_unknown_rank_is_a_scalar_unless_it_is_given_a_shape(m, tmp_path):
    m.output(m.op("NEG", [m.input(())]))
    model = saved(m, "x", tmp_path)
    for flags, shape in ([], []), (["--shape=x=2x3"], [2, 3]):
        function = json.loads(succeed(castnet(), "inspect", model, "--json", *flags))["functions"][0]
        assert function["outputs"][0]["shape"] == shape
    m.graph.tensors[0].hasRank = True
    assert "does not fit" in execute(castnet(), "inspect", saved(m, "x", tmp_path), "--shape=x=2x3").stderr


def test_a_newer_version_is_refused(m: Model, refused: Check) -> None:
    m.output(m.op("NEG", [m.input((3,))], result=Result(shape=(3,))))
    m.file.operatorCodes[0].version = 2
    refused(m, "version 2 of NEG, which is supported up to version 1")


def test_the_versions_in_the_manual_are_the_last_that_litert_has() -> None:
    rows = re.findall(r"^\| (\w+) \| (\d+) \|", (Path(__file__).parents[2] / "docs/tflite.md").read_text(), re.M)
    assert rows
    for name, version in rows:
        m = Model()
        m.opcode(name)
        m.file.operatorCodes[0].version = int(version)
        Interpreter(model_content=m.serialize())
        m.file.operatorCodes[0].version += 1
        with pytest.raises(ValueError, match="version"):
            Interpreter(model_content=m.serialize())
