"""Branches, loops, and variables that last from one run to the next."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_micro.python.tflite_micro import runtime

from checks.case import Settings
from checks.command import castnet, succeed
from checks.compare import mismatch
from checks.tflite.elements import QUANTIZATION, data, each
from checks.tflite.model import Model, Result, Tensor, options
from checks.tflite.references import litert

SHAPE = (2, 3)
LIKE, SCALAR, CONDITION = Result(shape=SHAPE), Result(shape=(1,)), Result("bool", shape=(1,))


def number(m: Model, value: float) -> Tensor:
    return m.constant(np.full(1, value, np.float32))


def handle(m: Model, name: str) -> Tensor:
    tensor = m.op("VAR_HANDLE", [], options("VarHandle", container="", sharedName=name), Result("int32", shape=()))
    tensor.table.type = 13
    return tensor


def read(m: Model, name: str, dtype: str = "float32") -> Tensor:
    return m.op("READ_VARIABLE", [handle(m, name)], None, Result(dtype, QUANTIZATION.get(dtype), SHAPE))


def assign(m: Model, name: str, value: Tensor) -> None:
    m.op_many("ASSIGN_VARIABLE", [handle(m, name), value], None, [])


def initialize(m: Model, name: str, dtype: str = "float32") -> None:
    once = Model(m)
    assign(once, name, once.constant(m.random(SHAPE, dtype), QUANTIZATION.get(dtype)))
    m.op_many("CALL_ONCE", [], options("CallOnce", initSubgraphIndex=once.index), [])


def branch(m: Model, condition: Tensor, x: Tensor) -> tuple[Model, Model]:
    """Makes an IF the output of `m`, and returns its sides, which add 3 and multiply by 3."""
    sides = Model(m), Model(m)
    for side, name in zip(sides, ("ADD", "MUL"), strict=True):
        side.output(side.op(name, [side.input(SHAPE), number(side, 3)], options(name.title()), LIKE))
    table = options("If", thenSubgraphIndex=sides[0].index, elseSubgraphIndex=sides[1].index)
    m.output(m.op("IF", [condition, x], table, Result("float32", shape=SHAPE)))
    return sides


def loop(m: Model, start: Tensor, x: Tensor) -> Model:
    """Makes a WHILE the output of `m`, and returns its body, which doubles `x` and counts up to 4."""
    test, body = Model(m), Model(m)
    count, _ = test.input((1,)), test.input(SHAPE)
    test.output(test.op("LESS", [count, number(test, 4)], None, CONDITION))
    count, y = body.input((1,)), body.input(SHAPE)
    body.output(body.op("ADD", [count, number(body, 1)], options("Add"), SCALAR))
    body.output(body.op("ADD", [y, y], options("Add"), LIKE))
    table = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    m.output(*m.op_many("WHILE", [start, x], table, [SCALAR, LIKE]))
    return body


def check_runs(m: Model, variables: dict[str, str], folder: Path) -> None:
    """Runs four times on new inputs, from a state of zeros."""
    (folder / "model.tflite").write_bytes(m.serialize())
    succeed(castnet(), "compile", folder / "model.tflite", "-o", folder / "model.cnb")
    reference = runtime.Interpreter.from_bytes(m.serialize(), arena_size=1 << 20)
    state = {"started": np.array(False)} | {name: np.zeros(SHAPE, dtype) for name, dtype in variables.items()}
    for run in range(4):
        feeds = [np.array([run % 2 == 1]) if x.dtype == bool else m.random(x.shape, x.dtype) for x in m.feeds]
        np.savez(folder / "in.npz", **state, **dict(zip(m.names("inputs"), feeds, strict=True)))
        succeed(castnet(), "run", folder / "model.cnb", "--inputs", folder / "in.npz", "-o", folder / "out.npz")
        outputs = dict(np.load(folder / "out.npz"))
        state = {name: outputs[name] for name in state}
        for n, value in enumerate(feeds):
            reference.set_input(value, n)
        reference.invoke()
        for n, name in enumerate(m.names("outputs")):
            assert mismatch(outputs[name], reference.get_output(n), Settings(rtol=1e-5)) is None


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("condition", [False, True])
def test_if(m, check, condition, is_known):
    branch(m, (m.constant if is_known else m.feed)(np.array([condition])), data(m, SHAPE))
    check(m)


@pytest.mark.parametrize("start", [0, 3, 9])
def test_while(m, check, start):
    loop(m, m.feed(np.full(1, start, np.float32)), data(m, SHAPE))
    check(m)


def test_a_subgraph_that_calls_itself_is_refused(m, refused):
    table = options("If", thenSubgraphIndex=0, elseSubgraphIndex=0)
    condition = m.input((1,), "bool")
    m.output(m.op("IF", [condition, condition], table, CONDITION))
    refused(m, "calls itself")


@pytest.mark.parametrize("is_initialized", [False, True])
@each("float32", "int8", "int16")
def test_a_variable_holds_a_sliding_window(m, tmp_path, dtype, is_initialized):
    if is_initialized:
        initialize(m, "window", dtype)
    parts = [read(m, "window", dtype), data(m, (1, 3), dtype)]
    joined = m.op("CONCATENATION", parts, options("Concatenation"), Result(shape=(3, 3)))
    assign(m, "window", m.op("SLICE", [joined, m.ints([1, 0]), m.ints(SHAPE)], None, LIKE))
    m.output(joined)
    check_runs(m, {"window": dtype}, tmp_path)


def test_branches_and_loops_assign_to_variables(m, tmp_path):
    initialize(m, "a")
    x = data(m, SHAPE)
    for graph, name in [(branch(m, m.input((1,), "bool"), x)[0], "a"), (loop(m, m.input((1,)), x), "b")]:
        assign(graph, name, graph.op("ADD", [read(graph, name), number(graph, 1)], options("Add"), LIKE))
    m.output(read(m, "a"), read(m, "b"))
    check_runs(m, {"a": "float32", "b": "float32"}, tmp_path)


def test_a_subgraph_that_is_given_another_type_is_refused(m, refused):
    branch(m, m.input((1,), "bool"), data(m, SHAPE, "int32"))
    refused(m, "is given i32")


def test_an_operator_that_writes_a_variable_tensor_changes_the_state(m, tmp_path):
    total, x = m.variable(SHAPE, "float32"), data(m, SHAPE)
    m.op("ADD", [total, x], options("Add"), LIKE)
    m.graph.operators[-1].outputs = [total.index]
    m.output(m.op("NEG", [total], None, LIKE))
    (tmp_path / "model.tflite").write_bytes(m.serialize())
    np.savez(tmp_path / "in.npz", **{total.table.name: np.ones(SHAPE), x.table.name: np.full(SHAPE, 2.0)})
    succeed(castnet(), "run", tmp_path / "model.tflite", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert [array.flat[0] for array in np.load(tmp_path / "out.npz").values()] == [3, -3]


def test_a_model_carries_its_quantized_state_from_a_fresh_start(m, tmp_path):
    parts = [read(m, "window", "int8"), data(m, (1, 3), "int8")]
    joined = m.op("CONCATENATION", parts, options("Concatenation"), Result(shape=(3, 3)))
    assign(m, "window", m.op("SLICE", [joined, m.ints([1, 0]), m.ints(SHAPE)], None, LIKE))
    m.output(joined)
    model, x, y, state = (tmp_path / name for name in ("m.tflite", "x.npy", "y.npy", "state.npz"))
    model.write_bytes(m.serialize())
    reference = runtime.Interpreter.from_bytes(m.serialize(), arena_size=1 << 20)
    for given in ([], ["--inputs", state], ["--inputs", state]):
        np.save(x, m.random((1, 3), "int8"))
        for output in (y, state):
            succeed(castnet(), "run", model, "--input", x, *given, "-o", output)
        reference.set_input(np.load(x), 0)
        reference.invoke()
        np.testing.assert_array_equal(np.load(y), reference.get_output(0))


def test_every_command_starts_variables_at_zero(m, tmp_path):
    initialize(m, "a")
    # Calibration wants a product with enough weights to gain from bytes.
    operands = [data(m, (2, 32)), m.constant(m.random((3, 32))), None]
    y = m.op("FULLY_CONNECTED", operands, options("FullyConnected"), LIKE)
    m.output(m.op("ADD", [y, read(m, "a")], options("Add"), LIKE))
    model, stream, inputs, outputs = (tmp_path / name for name in ("m.tflite", "m.cnb", "in.npz", "out.npz"))
    model.write_bytes(m.serialize())
    feeds = dict(zip(m.names("inputs"), m.feeds, strict=True))
    np.savez(inputs, **feeds)
    succeed(castnet(), "calibrate", model, "--inputs", inputs, "-o", tmp_path / "profile.json")
    succeed(castnet(), "compile", model, "-o", stream)
    succeed(castnet(), "run", model, "--inputs", inputs, "-o", outputs)
    np.savez(inputs, **feeds, **{name: np.load(outputs)[name] for name in m.names("outputs")}, started=False)
    succeed(castnet(), "verify", stream, inputs)


def test_a_composite_runs_its_decomposition(m, check):
    body = Model(m)
    x, y = body.input((1, 3)), body.input((3,))
    x.table.shapeSignature = [-1, 3]
    body.output(body.op("MUL", [x, y], options("Mul")), body.op("NEG", [x]))
    table = schema.StableHLOCompositeOptionsT("odml.example", body.index, list(flexbuffers.Dumps({})))
    m.output(*m.op_many("STABLEHLO_COMPOSITE", [m.open((range(1, 5), 3)), m.input((3,))], table, [Result()] * 2))
    check(m, litert)
