"""Files that must be refused: quickly, in little memory, with the cause named and nothing written."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from checks.case import Case
from checks.command import GIB, castnet, execute
from checks.failure import Failure, Kind
from checks.faults.graph import FLOAT, Graph, detach
from checks.routes import require_acceptance


@pytest.fixture
def path(tmp_path: Path) -> Path:
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "model.onnx"


def assert_refused(path: Path, *causes: str) -> None:
    """The message must name one of the causes. The model's folder does not count."""
    output = path.parent.with_name("output")
    output.mkdir()
    for file in ("model.cnb", "model.o"):
        done = execute(castnet(), "compile", path, "-o", output / file, seconds=10, memory=GIB)
        with pytest.raises(Failure) as caught:
            require_acceptance(done, Case(path.parent), output)
        assert caught.value.kind == Kind.REFUSED, caught.value
        assert any(cause.lower() in caught.value.detail.lower() for cause in causes), caught.value


def dense_layer(g: Graph) -> TensorProto:
    """Build a sound one-layer model and return its weight, named "dense_kernel"."""
    y = g.op("MatMul", g.declare("x", FLOAT, [2, 7]), g.weight(7, 6, name="dense_kernel"))
    g.typed_output(y, FLOAT, [2, 6])
    return g.initializers[-1]


def test_zero_length_file(path: Path) -> None:
    """An empty file, which parses as a model with nothing in it."""
    path.write_bytes(b"")
    assert_refused(path, "empty", "0 bytes", "no graph")


def test_half_a_download(g: Graph, path: Path) -> None:
    """A model cut off in the middle of its weights."""
    dense_layer(g)
    data = g.model().SerializeToString()
    path.write_bytes(data[: len(data) // 2])
    assert_refused(path, "truncated", "cut off", "cut short", "incomplete", "unexpected end", "corrupt")


def test_pointer_file(g: Graph, path: Path) -> None:
    """A Git LFS pointer checked out in place of the model."""
    digest = hashlib.sha256(g.name.encode()).hexdigest()
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 13964571\n")
    assert_refused(path, "LFS")


def test_saved_link(path: Path) -> None:
    """The HTML page about a model, saved in place of the model."""
    path.write_text("\n\n<!DOCTYPE html>\n<html><head><title>model.onnx</title></head><body></body></html>\n")
    assert_refused(path, "HTML", "web page")


def test_saved_state_dict(path: Path) -> None:
    """A PyTorch zip checkpoint that was never exported."""
    members = {"data.pkl": b"\x80\x02}q\x00.", "byteorder": b"little", "data/0": bytes(64), "version": b"3\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
    assert_refused(path, "PyTorch", "zip", "checkpoint")


def test_custom_operator(g: Graph, path: Path) -> None:
    """An operator from a private domain, with no definition in the model."""
    g.typed_output(g.op("WarpFeatures", g.declare("x", FLOAT, [4]), out="y", domain="example.vendor"), FLOAT, [4])
    g.save(path)
    assert_refused(path, "WarpFeatures")


def test_unbound_dimension(g: Graph, path: Path) -> None:
    """A symbolic dimension that is given no value."""
    g.typed_output(g.op("Relu", g.declare("x", FLOAT, ["frame_count", 4])), FLOAT, ["frame_count", 4])
    g.save(path)
    assert_refused(path, "frame_count")


def test_nodes_feed_each_other(g: Graph, path: Path) -> None:
    """A cycle between two nodes."""
    total = g.op("Add", g.declare("x", FLOAT, [4]), "feedback")
    g.op("Relu", total, out="feedback")
    g.typed_output(total, FLOAT, [4])
    g.save(path)
    assert_refused(path, "cycle", "cyclic", "circular")


def test_inner_sizes_differ(g: Graph, path: Path) -> None:
    """A matrix product whose operand shapes do not fit."""
    y = g.op("MatMul", g.declare("x", FLOAT, [2, 37]), g.weight(41, 3), out="y", name="head_projection")
    g.typed_output(y, FLOAT, [2, 3])
    g.save(path)
    assert_refused(path, "head_projection", "MatMul")


def test_short_initializer(g: Graph, path: Path) -> None:
    """An initializer with fewer bytes than its shape needs."""
    kernel = dense_layer(g)
    kernel.raw_data = kernel.raw_data[:-8]
    g.save(path)
    assert_refused(path, "dense_kernel")


def test_weights_left_behind(g: Graph, path: Path) -> None:
    """A model copied without its external data file."""
    detach(dense_layer(g), "parameters.data")
    g.save(path)
    assert_refused(path, "parameters.data")


def test_weights_in_another_folder(g: Graph, path: Path) -> None:
    """An external data path that leaves the model's folder for a file that would otherwise load."""
    location = "../weights.bin"
    kernel = dense_layer(g)
    (path.parent / location).write_bytes(detach(kernel, location, offset=0, length=len(kernel.raw_data)))
    g.save(path)
    assert_refused(path, location, "outside", "escape", "leaves")


def test_trillion_elements(g: Graph, path: Path) -> None:
    """A ConstantOfShape of 10^12 elements that an output depends on element by element."""
    one = numpy_helper.from_array(np.ones(1, np.float32))
    filled = g.op("ConstantOfShape", g.ints(10**6, 10**6), out="huge_fill", value=one)
    g.typed_output(g.op("Mul", filled, g.declare("x", FLOAT, [1])), FLOAT, [10**6, 10**6])
    g.save(path)
    assert_refused(path, "too large", "too big", "exceeds", "limit", "huge_fill", "ConstantOfShape")
