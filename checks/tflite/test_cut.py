"""`--output`, on TFLite files."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from checks.command import castnet, execute, succeed
from checks.tflite.model import Model, Quantization, Result, Tensor, options
from checks.tflite.test_control import LIKE, SHAPE, assign, initialize, read
from checks.tflite.test_recurrent import TANH, lstm_inputs


def saved(m: Model, folder: Path) -> Path:
    (folder / "model.tflite").write_bytes(m.serialize())
    return folder / "model.tflite"


def run(model: Path, inputs: dict, *flags: object) -> dict:
    np.savez(model.parent / "in.npz", **inputs)
    succeed(castnet(), "run", model, "--inputs", model.parent / "in.npz", "-o", model.parent / "out.npz", *flags)
    return dict(np.load(model.parent / "out.npz"))


def functions(model: Path, *flags: object) -> list[dict]:
    return list(json.loads(succeed(castnet(), "inspect", model, "--json", "--cpu=native", *flags))["functions"])


def names(tensors: list[dict]) -> list[str]:
    return [tensor["name"] for tensor in tensors]


def add(m: Model, a: Tensor, b: Tensor) -> Tensor:
    return m.op("ADD", [a, b], options("Add"), LIKE)


@pytest.mark.parametrize("seed", range(4))
def test_random_cuts_give_the_integers_and_scales_of_the_whole_model(m, tmp_path, seed):
    rng = np.random.default_rng(seed)
    tensors = [m.input(SHAPE, "int8", Quantization(0.02, 3)) for _ in range(3)]
    for _ in range(10):
        name, operands = rng.choice(["Add", "Sub", "Mul"]), [tensors[i] for i in rng.integers(len(tensors), size=2)]
        codes = Quantization(float(np.float32(rng.uniform(0.02, 0.06))), int(rng.integers(-9, 9)))
        tensors.append(m.op(name.upper(), operands, options(name), Result("int8", codes, SHAPE)))
    m.output(*tensors[3:])
    whole = Interpreter(model_content=m.serialize(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    whole.allocate_tensors()
    for index, value in enumerate(m.feeds):
        whole.set_tensor(index, value)
    whole.invoke()

    m.graph.outputs = [m.op("Mine", [*tensors, m.feed(np.zeros(2, np.complex64))], {}).index]
    chosen = [tensors[i] for i in rng.permutation(range(3, len(tensors)))[:3]]
    model, flags = saved(m, tmp_path), [f"--output=t{tensor.index}" for tensor in chosen]
    found = run(model, dict(zip(m.names("inputs"), m.feeds, strict=True)), *flags)
    for tensor, output in zip(chosen, functions(model, *flags)[0]["outputs"], strict=True):
        np.testing.assert_array_equal(found[f"t{tensor.index}"], whole.get_tensor(tensor.index))
        assert output["name"] == f"t{tensor.index}"
        assert output["quantization"] == {"scale": tensor.quantization.scale, "zero_point": tensor.quantization.zero}


def test_a_variable_that_is_still_read_is_still_updated(m, tmp_path):
    initialize(m, "kept")
    x = m.input(SHAPE)
    inner = add(m, read(m, "kept"), x)
    assign(m, "kept", add(m, inner, x))
    assign(m, "lost", m.op("Mine", [inner, read(m, "lost")], {}, LIKE))
    m.output(read(m, "lost"))
    model, feeds = saved(m, tmp_path), {f"t{x.index}": m.feeds[0]}
    found = run(model, feeds, f"--output=t{inner.index}")
    assert list(found) == ["started", "kept", f"t{inner.index}"]
    np.testing.assert_array_equal(found["kept"], found[f"t{inner.index}"] + m.feeds[0])


def test_only_the_state_of_the_layers_that_are_left_stays(m, tmp_path):
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    x, layers = m.input((3, 6, 5)), [lstm_inputs(m, "float32", 3, 1) for _ in range(2)]
    m.output(*[m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *each], table, Result(shape=(3, 6, 7))) for each in layers])
    model, feeds, second = saved(m, tmp_path), {"t0": m.feeds[0]}, m.names("outputs")[1]
    whole, part = run(model, feeds), run(model, feeds, "--output", second)
    state = [f"t{tensor.index}" for tensor in layers[1][17:19]]
    assert list(part) == [*state, second]
    for name, value in part.items():
        np.testing.assert_array_equal(value, whole[name])
    assert "is state" in execute(castnet(), "inspect", model, "--output", state[0]).stderr


def test_each_signature_gives_the_names_that_it_has(m, tmp_path):
    x, late = m.input(SHAPE), m.input(SHAPE)
    inner = add(m, x, x)
    inner.table.name = "inner"
    assign(m, "last", inner)
    m.sign("first", {"x": x, "late": late}, {"y": m.op("Mine", [inner, late], {}, LIKE), "twice": add(m, inner, inner)})
    other = Model(m)
    other.sign("second", {}, {"z": read(other, "last")})
    model = saved(m, tmp_path)
    flags = ["--signature=first", "--signature=second", "--output=twice", "--output=inner", "--shape=late=2x3"]
    first, second = functions(model, *flags)
    assert names(first["inputs"]) == ["x", "started", "last"]
    assert [names(each["outputs"])[2:] for each in (first, second)] == [["twice", "inner"], ["z"]]
    found = run(model, {"x": m.feeds[0], "late": m.feeds[1]}, *flags)
    for name, factor in [("last", 2), ("inner", 2), ("twice", 4)]:
        np.testing.assert_array_equal(found[name], factor * m.feeds[0])
    assert "z" in run(model, {}, *flags, "--function=second")


def test_inner_tensors_have_names_of_their_own(m, tmp_path):
    tensors = [m.input(SHAPE)]
    for name in ["", "same", "same", "net/Relu;net/BiasAdd;net/Conv2D", "y"]:
        tensors.append(add(m, tensors[-1], tensors[0]))
        tensors[-1].table.name = name
    m.output(tensors[-1])
    model = saved(m, tmp_path)
    found = run(model, {"t0": m.feeds[0]}, "--output=tensor_1", "--output=same_3")
    np.testing.assert_allclose(list(found.values()), [2 * m.feeds[0], 4 * m.feeds[0]], rtol=1e-6)
    error = execute(castnet(), "inspect", model, "--output=net/Relu;...").stderr
    assert 'did you mean "net/Relu;net/BiasAdd;net/Conv2D"?' in error
