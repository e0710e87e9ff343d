"""Tensor files as NumPy really writes them."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from checks.command import castnet, execute

X, I = np.arange(6).reshape(2, 3) / 4, np.array([[1, -2, 3], [4, 5, 6]])  # noqa: E741


def run(folder: Path, *flags):
    graph = "(float[n, 3] x, int64[n, 3] i, int8 small) => (float[n, 3] y, int64[n, 3] j) { y = Neg(x) j = Neg(i) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> main {graph}'), folder / "m.onnx")
    return execute(castnet(), "run", folder / "m.onnx", *flags, "-o", folder / "out.npz")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("floats", "integers"), [("<f4", "<i8"), (">f4", ">i8"), ("<f8", "<i4"), (">f8", ">u8")])
@pytest.mark.parametrize("form", ["npz", "compressed", "npy", "const"])
def test_every_form_gives_the_same_outputs(tmp_path, order, floats, integers, form):
    arrays = {"x": X.astype(floats, order), "i": abs(I).astype(integers, order), "small": np.int8(1)}
    if form in ("npz", "compressed"):
        (np.savez if form == "npz" else np.savez_compressed)(tmp_path / "in.npz", **arrays)
        flags = [f"--inputs={tmp_path}/in.npz"]
    else:
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
        flags = [
            f"--{'input' if form == 'npy' or name == 'x' else form}={name}={tmp_path}/{name}.npy" for name in arrays
        ]
    done = run(tmp_path, *flags)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("note: ") == (0 if floats.endswith("4") else 2)
    outputs = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(outputs["y"], -X.astype(np.float32), strict=True)
    np.testing.assert_array_equal(outputs["j"], -abs(I), strict=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"small": 128}, '"small" holds values that do not fit in i8'),
        ({"i": np.full((2, 3), 1 << 63, np.uint64)}, '"i" holds values that do not fit in i64'),
        ({"x": X * 1e300}, '"x" holds values that do not fit in f32'),
        ({"i": X}, '"i" is f64[2, 3], but the model takes i64'),
    ],
)
def test_what_would_change_a_value_is_refused(tmp_path, change, cause):
    np.savez(tmp_path / "in.npz", **{"x": X, "i": I, "small": 1, **change})
    done = run(tmp_path, "--inputs", tmp_path / "in.npz")
    assert done.returncode == 1 and cause in done.stderr and not (tmp_path / "out.npz").exists()
