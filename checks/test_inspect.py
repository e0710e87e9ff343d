"""`castnet inspect` on models that need flags or cannot be compiled, and the commands that it prints."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from checks.command import castnet, execute, succeed
from checks.tflite.model import Model, Quantization, Result, options

ROOT = Path(__file__).parents[1]


def tensor(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save(path, nodes, inputs, outputs=("y",), functions=(), **weights):
    outputs = [onnx.ValueInfoProto(name=each) if isinstance(each, str) else each for each in outputs]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, stored)
    onnx.save(helper.make_model(graph, opset_imports=opsets, functions=functions), path)
    return path


def inspect(model, *flags):
    """The JSON and the text. The command in them, if there is one, must compile the model in a POSIX shell."""
    report = json.loads(succeed(castnet(), "inspect", model, "--json", *flags))
    text = succeed(castnet(), "inspect", model, *flags)
    assert all(line.isprintable() for line in text.split("\n"))
    if report["command"]:
        assert f"\n  {report['command']}\n" in text
        path = f"{castnet().parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["sh", "-c", report["command"]], cwd=model.parent, env={**os.environ, "PATH": path}, check=True)
        assert (model.parent / "model.o").exists()
    return report, text


def flags_of(model, *flags):
    return (
        inspect(model, *flags)[0]["command"].removeprefix(f"castnet compile {model}").removesuffix("-o model.o").strip()
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def test_the_manual_shows_what_is_printed():
    command, shown = (ROOT / "docs/command-line.md").read_text().split("```text\n$ castnet inspect ")[1].split("\n", 1)
    done = subprocess.run([castnet(), "inspect", command], cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout == shown.split("```")[0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([2], ""),
        (["batch", "sequence", "2*sequence"], "--dim batch=1 --dim sequence=1..512"),
        (["N", 3, "height", "width"], "--dim N=1 --dim height=32..1024 --dim width=32..1024"),
        (["batch", None, 4], "--shape x=1x1..512x4"),
        (None, "--shape x=1x3x32..1024x32..1024"),
    ],
)
def test_open_sizes_get_flags(path, shape, expected):
    assert flags_of(save(path, [node("Neg", ["x"], ["y"])], [tensor("x", shape)])) == expected


def test_a_size_or_a_rank_that_the_model_demands_is_found(path):
    product, w = [node("Gemm", ["x", "w"], ["y"])], np.ones((700, 2), np.float32)
    assert flags_of(save(path, product, [tensor("x", ["steps", "n"])], w=w)) == "--dim steps=1..512 --dim n=700"
    assert flags_of(save(path, product, [tensor("x", None)], w=w)) == "--shape x=1x700"


def test_a_length_from_the_data_gets_a_bound(path):
    nodes = [node("ReduceSum", ["x"], ["n"], keepdims=0), node("Range", ["one", "n", "one"], ["y"])]
    assert flags_of(save(path, nodes, [tensor("x", [3])], one=np.float32(1))) == "--bound 1024"
    nodes = [node("ConstantOfShape", ["shape"], ["a"]), node("ReduceSum", ["a"], ["y"])]
    assert flags_of(save(path, nodes, [tensor("shape", [4], TensorProto.INT64)])) == "--bound 64"


def test_a_value_that_only_the_user_has_is_asked_for(path):
    nodes = [node("Neg", ["x"], ["a"]), node("ReduceSum", ["a", "axes"], ["y"])]
    report, _ = inspect(save(path, nodes, [tensor("x", [2, 3]), tensor("axes", [1], TensorProto.INT64)]))
    assert report["command"] is None
    assert "--const axes=FILE" in report["problem"]


def test_a_cache_becomes_state(path):
    nodes = [node("Concat", ["past_key_values.0", "x"], ["present.0"], axis=2), node("ReduceSum", ["present.0"], ["y"])]
    inputs = [tensor("x", ["batch", 2, "sequence", 8]), tensor("past_key_values.0", ["batch", 2, "past", "head"])]
    flags = "--state 'past_key_values.*=present.*' --dim batch=1 --dim sequence=1..512 --dim past=0..2047 --dim head=8"
    assert flags_of(save(path, nodes, inputs, ["y", "present.0"])) == flags
    save(path, [*nodes, node("Warp", ["y"], ["z"])], inputs, ["z", "present.0"])
    assert flags_of(path) == f"{flags} --output y"


@pytest.mark.parametrize(
    "tail",
    [
        [node("Shape", ["x"], ["s"]), node("Warp", ["a", "s", "x"], ["b"]), node("Neg", ["b"], ["y"])],
        [node("Relu", ["a"], ["y"], unheard_of=1)],
        [node("SequenceConstruct", ["a"], ["s"]), node("SequenceInsert", ["s", "a"], ["y"])],
        [node("Cast", ["a"], ["y"], to=TensorProto.STRING)],
    ],
)
def test_a_tail_is_cut_off(path, tail):
    save(path, [node("Neg", ["x"], ["a"]), node("Abs", ["x"], ["own"]), *tail], [tensor("x", ["batch"])], ["y", "own"])
    assert flags_of(path) == "--dim batch=1 --output own --output a"


def test_the_error_offers_a_cut_only_where_there_is_one(path):
    def error(*operators):
        nodes = [node(operators[0], ["x"], ["a"]), node(operators[1], ["a"], ["y"])]
        return execute(castnet(), "compile", save(path, nodes, [tensor("x", [2])]), "-o", path.parent / "m.o").stderr

    assert "To cut off a tail of 1 of the model's 2 nodes, pass --output a\n" in error("Neg", "Warp")
    assert "--output" not in error("Warp", "Neg")


def test_a_model_that_cannot_compile_is_described(path):
    side = helper.make_graph([node("Weft", ["x"], ["r"])], "side", [], [onnx.ValueInfoProto(name="r")])
    body = [node("Neg", ["a"], ["b"]), node("Warp", ["b"], ["r"], domain="vendor")]
    function = helper.make_function("local", "F", ["a"], ["r"], body, [helper.make_opsetid("", 18)])
    nodes = [node("F", ["x"], ["a"], domain="local"), node("F", ["a"], ["b"], domain="local")]
    nodes += [node("If", ["b"], ["y"], then_branch=side, else_branch=side)]
    inputs = [tensor("x", None), tensor("text", ["n", None], TensorProto.STRING), tensor("gain", [1])]
    inputs += [helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None)]
    report, text = inspect(save(path, nodes, inputs, functions=[function], gain=np.ones(1, np.float32)))
    assert [[each[key] for key in ("name", "kind", "type", "shape")] for each in report["inputs"]] == [
        ["x", "input", "f32", None],
        ["text", "input", "string", ["n", None]],
        ["gain", "optional", "f32", [1]],
        ["list", "input", "sequence", None],
    ]
    counts = {each["name"]: (each["count"], each["supported"]) for each in report["operators"]}
    assert counts == {"If": (1, True), "Neg": (2, True), "Weft": (2, False), "vendor.Warp": (2, False)}
    assert (report["command"], report["functions"]) == (None, [])
    assert "Warp" in report["problem"]
    assert all(words in text for words in ["string[n, ?]", "f32 of unknown rank", "no command to paste"])
    assert text.count("  unsupported") == 2


def test_any_name_can_be_pasted(tmp_path):
    inner, size = "-it's $(touch no) `touch no`", "a b\x1b[2J%s\\n\u202e"
    nodes = [node("Add", ["x", "-x=;"], [inner]), node("Warp\x1b", [inner], ["y"])]
    model = save(tmp_path / "it's $HOME *.onnx", nodes, [tensor("x", [size]), tensor("-x=;", [None, 1])])
    assert "--output" in inspect(model)[0]["command"]
    assert sorted(file.name for file in tmp_path.iterdir()) == [model.name, "model.h", "model.o"]


def test_the_flags_that_were_given_are_repeated(path):
    save(path, [node("Neg", ["x"], ["a b"]), node("Warp", ["a b"], ["y"])], [tensor("x", ["batch"])])
    assert flags_of(path, "--output=a b", "--no-winograd") == "--output 'a b' --no-winograd --dim batch=1"
    assert flags_of(path, "--output=a b", "--dim=batch=2") == "--dim batch=2 --output 'a b'"
    assert execute(castnet(), "inspect", path, "--dim=batch=2").returncode == 1


def test_a_tflite_model_with_a_custom_tail(tmp_path):
    m = Model()
    x = m.open((1, range(1, 2), 4), "int8", Quantization(0.5))
    inner = m.op("ADD", [x, x], options("Add"), Result(shape=(1, 1, 4)))
    called = Model(m)
    called.output(called.op("Mine", [called.input((1, 1, 4), "int8")], {}))
    m.output(m.op("IF", [m.constant(np.ones(1, bool)), inner], options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)))
    m.sign("serve", {"frames": x}, {})
    (tmp_path / "m.tflite").write_bytes(m.serialize())
    report, _ = inspect(tmp_path / "m.tflite")
    assert {each["name"]: each["supported"] for each in report["operators"]} == {"ADD": True, "IF": True, "Mine": False}
    assert report["command"].endswith("--shape t0=1x1..512x4 --output t1 -o model.o")
    assert report["signatures"] == ["serve"]


def test_long_names_stay_out_of_tables_unless_they_must_be_typed(tmp_path):
    m = Model()
    tensors = [m.input((4, 16), "int8", Quantization(0.5))]
    for layer in range(3):
        weights = m.constant(m.random((16, 16), "int8"), Quantization(0.01))
        tensors.append(m.op("FULLY_CONNECTED", [tensors[-1], weights, None], options("FullyConnected")))
        tensors[-1].table.name = ";".join(f"net/layer_{layer}/{'part' * 30 * layer}_{n}" for n in range(20))
    m.output(tensors[-1])
    model, output = tmp_path / "m.tflite", tensors[-1].table.name
    model.write_bytes(m.serialize())
    report, text = inspect(model, "--cpu=native")
    assert [line.split()[-1] for line in text.splitlines() if len(line) > 130 and "castnet" not in line] == [output]
    assert tensors[1].table.name in report["functions"][0]["kernels"][0]["nodes"]
    profile = succeed(castnet(), "bench", model, "--profile", "--seconds=0")
    assert max(map(len, profile.splitlines())) < 160
    assert all("net/layer_0/_0;..." in each for each in (text, profile))
