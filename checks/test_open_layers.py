"""Layers over images and signals, compiled once, give ONNX Runtime's answers at each of their sizes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from checks.case import Settings, Tensors, read_tensors, write_tensors
from checks.command import castnet, execute, succeed
from checks.compare import compare
from checks.onnx_runtime import run_onnx_runtime
from checks.open_models import ints, weights

INPUTS = {
    "x": "float[b,4,h,w]",
    "z": "float[b,4,p,q]",
    "grid": "float[b,p,q,2]",
    "signal": "float[b,w,1]",
    "boxes": "float[p,4]",
}
RANGES = {"b": "1..2", "h": "1..12", "w": "1..20", "p": "1..16", "q": "1..9"}
SIZES = [dict(zip(RANGES, sizes, strict=True)) for sizes in [(1, 5, 6, 1, 6), (2, 12, 20, 16, 9), (1, 7, 11, 3, 2)]]


def each(operator: str, inputs: str, *attributes: str) -> str:
    """One output for each list of attributes."""
    return " ".join(f"y@ = {operator}<{listed}>({inputs})" for listed in attributes) + " "


def floats(name: str, *values: float) -> str:
    return f"{name} = Constant<value_floats = {[float(value) for value in values]}>() "


def modes(mode: str, *transformations: str) -> list[str]:
    return [f'mode = {mode}, coordinate_transformation_mode = "{name}"' for name in transformations]


UPPER, LOWER = 'auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"'
STRIDED = [f"{padding}, strides = [2, 3]" for padding in (UPPER, LOWER, "pads = [1, 0, 2, 1]")]
POOLS = [
    f"kernel_shape = [{taps}], {rest}" for taps in ("3, 3", "2, 4") for rest in (*STRIDED[:2], "pads = [1, 0, 1, 1]")
]
POOLS += [
    f"kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1, pads = [{pads}]" for pads in ("0, 0, 0, 0", "1, 1, 1, 1")
]
USUAL = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
RESIZES = [
    *modes('"nearest"', *USUAL),
    *modes('"nearest", nearest_mode = "floor"', "asymmetric"),
    *modes('"linear"', *USUAL, "half_pixel_symmetric"),
    *modes('"cubic"', "half_pixel"),
    *modes('"cubic", exclude_outside = 1', "asymmetric"),
]
BYTES = "s = Constant<value = float {0.05}>() o = Constant<value = uint8 {100}>() "

MODELS = {
    "conv": weights("f", 2, 4, 3, 4) + each("Conv", "x, f", UPPER, "dilations = [2, 1]", *STRIDED),
    "quantized_conv": BYTES + weights("f", 2, 4, 3, 3) + "a = QuantizeLinear(x, s, o) g = QuantizeLinear(f, s, o) "
    + each("ConvInteger", "a, g, o, o", *STRIDED)
    + f"d = DequantizeLinear(a, s, o) e = DequantizeLinear(g, s, o) y@ = Conv<{STRIDED[0]}>(d, e)",
    "transposed": weights("f", 4, 2, 3, 4)
    + each("ConvTranspose", "x, f", *STRIDED,
        "strides = [2, 2], output_padding = [1, 0], group = 2, dilations = [2, 1]"),
    "max_pool": each("MaxPool", "x", *POOLS) + f"y@, y@ = MaxPool<{POOLS[0]}>(x)",
    "average_pool": each("AveragePool", "x", *POOLS, *(f"{pool}, count_include_pad = 1" for pool in POOLS[:-2])),
    "other_pools": each("LpPool", "x", POOLS[0]) + "y@ = GlobalAveragePool(x) s = Shape(x)"
    " m, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"
    " y@ = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(m, i, s)",
    "whole_scales": floats("s", 1, 1, 2, 3) + each("Resize", 'x, "", s', *RESIZES[:6]),
    "fractions": floats("s", 1, 1, 0.5, 1 / 3) + each("Resize", 'x, "", s', *RESIZES[1:6:2]),
    "other_scales": floats("s", 1, 1, 0.7, 1.41421) + each("Resize", 'x, "", s', *RESIZES[::9]),
    "to_another_size": "s = Shape(z) "
    + each("Resize", 'x, "", "", s', *RESIZES[::2], 'mode = "linear", antialias = 1'),
    "to_a_fixed_size": ints("s", 6, 7) + each("Resize", 'x, "", "", s', 'axes = [2, 3], mode = "linear"',
        'axes = [2, 3], mode = "linear", keep_aspect_ratio_policy = "not_larger"'),
    "crop": floats("r", 0, 0, -0.1, 0, 1, 1, 0.9, 1) + "s = Shape(z) "
    + each("Resize", 'x, r, "", s', *modes('"linear"', "tf_crop_and_resize")),
    "blocks": "d = DepthToSpace<blocksize = 2>(x) y@ = Relu(d) y@ = SpaceToDepth<blocksize = 2>(d)",
    "grid_sample": each("GridSample", "x, grid", 'mode = "nearest"', 'padding_mode = "reflection"',
        'padding_mode = "border", align_corners = 1', 'mode = "cubic"'),
    "affine_grid": "s = Shape(z) f = Shape<end = 1>(z) " + ints("e", 2, 3) + "c = Concat<axis = 0>(f, e) "
    + weights("t", 2, 3) + "u = Expand(t, c) " + each("AffineGrid", "u, s", "align_corners = 0"),
    "regions": "n = Shape<end = 1>(boxes) i = ConstantOfShape<value = int64[1] {0}>(n) a = Abs(boxes)"
    " k = Constant<value_int = 1>() c = CumSum(a, k) "
    + each("RoiAlign", "x, c, i", "output_height = 2, output_width = 3"),
    "stft": weights("f", 4) + "s = Constant<value_int = 3>() y@ = STFT(signal, s, f)",
    "dft": "n = Constant<value_int = 8>() y@ = DFT(signal, n) f = DFT(signal) y@ = Neg(f) y@ = DFT<inverse = 1>(f)"
    " y@ = DFT<onesided = 1>(signal)",
}  # fmt: skip


def compiled(nodes: str, folder: Path) -> onnx.ModelProto:
    """Write `model.onnx` and `model.cnb`. Each `y@` in `nodes` is an output of its own."""
    first, *rest = nodes.split("y@")
    nodes = first + "".join(f"y{number}{part}" for number, part in enumerate(rest))
    inputs = ", ".join(f"{ty} {name}" for name, ty in INPUTS.items() if re.search(rf"\b{name}\b", nodes))
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> main ({inputs}) => () {{ {nodes} }}')
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{number}") for number in range(len(rest)))
    onnx.save(model, folder / "model.onnx")
    flags = [f"--dim={symbol}={sizes}" for symbol, sizes in RANGES.items() if re.search(rf"\b{symbol}\b", inputs)]
    succeed(castnet(), "compile", folder / "model.onnx", "-o", folder / "model.cnb", *flags)
    return model


def feeds(model: onnx.ModelProto, sizes: dict[str, int]) -> Tensors:
    rng = np.random.default_rng(0)
    shapes = {given.name: given.type.tensor_type.shape.dim for given in model.graph.input}
    return {
        name: rng.standard_normal([dim.dim_value or sizes[dim.dim_param] for dim in shape], np.float32)
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("name", MODELS)
def test_one_function_serves_every_size(name: str, tmp_path: Path) -> None:
    model = compiled(MODELS[name], tmp_path)
    for number, sizes in enumerate(SIZES):
        given, inputs, outputs = feeds(model, sizes), tmp_path / f"in{number}", tmp_path / f"out{number}"
        write_tensors(inputs, "input", given.items())
        succeed(castnet(), "run", tmp_path / "model.cnb", "--inputs", inputs, "-o", outputs)
        expected = run_onnx_runtime(tmp_path / "model.onnx", given)
        compare([value for _, value in read_tensors(outputs, "output")], list(expected.items()), Settings(atol=1e-4))


@pytest.mark.parametrize("node", ["y@ = MaxPool<kernel_shape = [6, 1]>(x)", "y@ = SpaceToDepth<blocksize = 2>(x)"])
def test_sizes_that_do_not_fit_stop_the_run(node: str, tmp_path: Path) -> None:
    write_tensors(tmp_path / "in", "input", feeds(compiled(node, tmp_path), SIZES[0]).items())
    done = execute(castnet(), "run", tmp_path / "model.cnb", "--inputs", tmp_path / "in", "-o", tmp_path / "out")
    assert done.returncode == 1
    assert "sizes" in done.stderr
