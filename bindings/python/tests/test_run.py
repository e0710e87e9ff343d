import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import castnet

PIXELS, SHIFT = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([5, -7])


@pytest.fixture
def model(affine):
    return castnet.compile(affine, dims={"batch": 2})


def test_it_describes_itself(model):
    assert [str(tensor) for tensor in model.inputs] == ["'pixels': float32[2, 3]", "'shift': int64[2]"]
    assert model.outputs[1] == castnet.Tensor("next", np.dtype(np.int64), (2,))
    assert "pixels" in repr(model) and model.code_bytes > 0 and model.weights_bytes >= 12


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.copy,
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        memoryview,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
    ],
)
def test_any_form_of_array_gives_the_same_outputs(model, form):
    outputs = model.run({"shift": form(SHIFT), "pixels": form(PIXELS)})
    assert list(outputs) == ["y", "next"]
    assert outputs["y"].tolist() == [[0, 2, 6], [3, 8, 15]] and outputs["next"].tolist() == [6, -6]


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({"pixels": PIXELS}, ValueError, r"no value was given for \['shift'\]"),
        ({"pixel": PIXELS, "shift": SHIFT}, ValueError, "no input 'pixel'.*did you mean 'pixels'"),
        ({"pixels": PIXELS, "shift": SHIFT, "extra": SHIFT}, ValueError, "no input 'extra'"),
        ({"pixels": PIXELS.T, "shift": SHIFT}, ValueError, r"'pixels' must have the shape \(2, 3\), but has \(3, 2\)"),
        ({"pixels": PIXELS.astype(float), "shift": SHIFT}, TypeError, "'pixels' must be float32, but is float64"),
        ({"pixels": PIXELS, "shift": [0.5, 1]}, TypeError, "'shift' must be int64, but is float64"),
        ({"pixels": PIXELS, "shift": [1 << 63, 1 << 63]}, TypeError, "'shift' must be int64"),
        ({"pixels": PIXELS, "shift": [[1], []]}, ValueError, "'shift' is not an array"),
        ({"pixels": PIXELS, "shift": None}, TypeError, "'shift' must be int64, but is object"),
        ([PIXELS, SHIFT], TypeError, "must be a dict"),
    ],
)
def test_a_wrong_input_is_named(model, feeds, kind, message):
    with pytest.raises(kind, match=message) as raised:
        model.run(feeds)
    assert isinstance(raised.value, castnet.InputError)


def test_the_function_that_fits_is_run(affine):
    model = castnet.compile(affine, dims={"batch": [1, 2]})
    assert [function.name for function in model.functions] == ["batch_1", "batch_2"]
    for rows in (1, 2):
        assert model.run({"pixels": PIXELS[:rows], "shift": SHIFT[:rows]})["next"].tolist() == [6, -6][:rows]
    with pytest.raises(castnet.InputError, match=r"(?s)no function fits.*\(1, 3\).*\(2, 3\)"):
        model.run({"pixels": np.zeros((3, 3), np.float32), "shift": SHIFT})
    with pytest.raises(castnet.InputError, match=r"must have the shape \(1, 3\)"):
        model.run({"pixels": PIXELS, "shift": SHIFT}, function="batch_1")


@pytest.mark.parametrize(
    "dtype", [bool, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (5,)])
def test_element_types_and_odd_shapes(dtype, shape):
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    nodes = [
        helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Identity", ["x"], ["z"]),
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in "yz"]
    x = np.resize([1, 0, 2, 3, 1 if np.dtype(dtype).kind == "u" else -4], shape).astype(dtype)
    outputs = castnet.compile(helper.make_model(helper.make_graph(nodes, "g", [given], results))).run({"x": x})
    np.testing.assert_array_equal(outputs["y"], x.astype(np.float32), strict=True)
    assert (outputs["z"].dtype, outputs["z"].shape, outputs["z"].tobytes()) == (x.dtype, shape, x.tobytes())


def test_a_bounded_output_is_trimmed(graph):
    model = castnet.compile(graph("(float[5] x) => (int64[1, n] where) { where = NonZero(x) }"))
    assert [(tensor.name, tensor.shape, tensor.bounded_axes) for tensor in model.outputs] == [("where", (1, 5), (1,))]
    assert {name: array.tolist() for name, array in model.run({"x": [0, 3, 0, 1, 0]}).items()} == {"where": [[1, 3]]}


def test_a_failed_run_is_an_exception(graph):
    model = castnet.compile(graph("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"))
    with pytest.raises(castnet.RunError, match="index"):
        model.run({"x": [1, 2, 3], "i": [3]})
    assert model.run({"x": [1, 2, 3], "i": [2]})["y"] == 3


def test_a_contiguous_input_is_not_copied(graph):
    model = castnet.compile(graph("(float[1000, 1000] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"))

    def allocated(x):
        tracemalloc.start()
        assert model.run({"x": x})["y"] == 1e6
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    x = np.ones((1000, 1000), np.float32)
    assert allocated(x) < 10_000 < x.nbytes <= allocated(x.T)


def test_another_thread_runs_the_model_during_a_run(graph):
    model = castnet.compile(graph("""
        (int64 passes, int64 start) => (int64 y) <int64 one = {1}> {
            y = Loop(passes, , start) <body = pass (int64 i, bool go, int64 x) => (bool on, int64 next) {
                on = Identity(go)
                next = Add(x, one)
            }>
        }"""))  # fmt: skip
    ended = []

    def run(passes):
        ended.append(model.run({"passes": np.array(passes), "start": np.array(0)})["y"].item())

    run(0)
    # With this interval, a thread gives up the lock only when it says so. The first to say so is the long run.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        long = threading.Thread(target=run, args=(100_000_000,))
        long.start()
        run(1)
        long.join()
    finally:
        sys.setswitchinterval(interval)
    assert ended == [0, 1, 100_000_000]


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_do_not_disturb_each_other(digits, records, threads):
    model = castnet.compile(digits, dims={"batch": 8}, threads=threads)
    batches = [{"image": records[0][start : start + 8]} for start in range(1500)]
    with ThreadPoolExecutor(4) as pool:
        together = [outputs["scores"] for outputs in pool.map(model.run, batches)]
    assert np.array_equal(together, [model.run(batch)["scores"] for batch in batches])
    assert np.mean(np.array(together)[:, 0].argmax(axis=1) == records[1][:1500]) > 0.98
