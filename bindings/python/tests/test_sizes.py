"""Sizes that a run chooses, lengths that the data decides, and seeds."""

import pickle

import numpy as np
import pytest

import castnet


def feeds(rows, shifts=None):
    pixels = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    return {"pixels": pixels, "shift": np.arange(rows if shifts is None else shifts)}


@pytest.fixture
def model(affine):
    return castnet.compile(affine, dims={"batch": range(5)}, cpu="native")


def test_one_function_takes_every_size_in_range(model):
    for each in (model, pickle.loads(pickle.dumps(model))):
        for rows in (4, 0, 3, 1):
            given = feeds(rows)
            for form in (given, {name: np.asfortranarray(array) for name, array in given.items()}):
                outputs = each.run(form)
                np.testing.assert_array_equal(outputs["y"], given["pixels"] * np.float32([1, 2, 3]), strict=True)
                np.testing.assert_array_equal(outputs["next"], given["shift"] + 1, strict=True)


def test_it_shows_its_open_axes(model):
    assert [function.sizes for function in model.functions] == [{"batch": range(5)}]
    assert (model.outputs[0].shape, model.outputs[0].lengths) == ((4, 3), ("batch", 3))
    assert "'pixels': float32[batch, 3]" in repr(model) and "with batch in range(0, 5)" in repr(model)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (feeds(5), r'"batch" is 5 in "pixels", outside its range 0\.\.4'),
        (feeds(3, 2), r'"shift" is 2.*"batch" \(0\.\.4\) is 3 in "pixels"'),
        ({"pixels": [[1, 2]], "shift": [0]}, r'"pixels" has the shape \[1, 2\].*\[batch, 3\]'),
    ],
)
def test_a_wrong_size_is_named(model, given, message):
    with pytest.raises(castnet.InputError, match=message):
        model.run(given)


def test_ranges_in_shapes(graph):
    text = "(float[?, ?] x) => (float[?, ?] y) { y = Concat<axis = 1>(x, x) }"
    model = castnet.compile(graph(text), shapes={"x": (2, range(1, 9))}, cpu="native")
    assert model.run({"x": [[1], [2]]})["y"].tolist() == [[1, 1], [2, 2]]
    for shape, message in [((2, range(3, 3)), "empty"), ((2, range(1, 9, 2)), "step"), (range(1, 3), "tuple")]:
        with pytest.raises(castnet.CompileError, match=message):
            castnet.compile(graph(text), shapes={"x": shape})


def test_a_range_with_a_step_is_a_list(affine):
    model = castnet.compile(affine, dims={"batch": range(2, 5, 2)}, cpu="native")
    assert [(function.name, function.sizes) for function in model.functions] == [("batch_2", {}), ("batch_4", {})]


def test_a_bound_gives_room_to_a_length_that_the_data_decides(graph):
    counting = graph("""
        (int64[n] durations) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
            total = ReduceSum<keepdims = 0>(durations)
            y = Range(zero, total, one)
        }""")
    counting.graph.node[1].name = "frames"
    with pytest.raises(castnet.CompileError, match="bound=N"):
        castnet.compile(counting, dims={"n": 2})
    for bound in (6, {"frames": 6}):
        model = castnet.compile(counting, dims={"n": range(1, 4)}, bound=bound, cpu="native")
        assert model.run({"durations": [1, 3]})["y"].tolist() == [0, 1, 2, 3]
        with pytest.raises(castnet.RunError, match="bound"):
            model.run({"durations": [7]})


def test_runs_differ_unless_they_have_one_seed(graph):
    noise = graph("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }")
    model = castnet.compile(noise, dims={"n": range(1, 9)}, cpu="native")
    x = {"x": np.zeros(5, np.float32)}
    first = model.run(x, seed=7)
    assert list(first) == [tensor.name for tensor in model.outputs] == ["y", model.functions[0].random_state]
    assert np.array_equal(model.run(x, seed=7)["y"], first["y"])
    continued = model.run(x | {"random_state": first["random_state"]})
    runs = [first, continued, model.run(x, seed=2**64 - 1), model.run(x), model.run(x)]
    assert len({outputs["y"].tobytes() for outputs in runs}) == len(runs)
    for given, seed in [(x, -1), (x | {"random_state": first["random_state"]}, 7)]:
        with pytest.raises(castnet.InputError, match="seed"):
            model.run(given, seed=seed)
