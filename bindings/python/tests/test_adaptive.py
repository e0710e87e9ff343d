"""When a model that was given no options is compiled again, and that its results stay ONNX Runtime's."""

import multiprocessing
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import castnet.onnxruntime as ort
from castnet import _adaptive
from castnet._plan import widest


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 - 2


@pytest.fixture
def compared(graph):
    """Runs a graph on each of some inputs in both runtimes, and returns castnet's session."""

    def compare(text, all_feeds):
        model = graph(text).SerializeToString()
        theirs, ours = onnxruntime.InferenceSession(model), ort.InferenceSession(model)
        for feeds in all_feeds:
            for expected, found in zip(theirs.run(None, feeds), ours.run(None, feeds), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)
                assert found.flags.owndata and found.flags.c_contiguous
        return ours

    return compare


def test_a_growing_size_is_compiled_rarely(compared):
    text = "(float[batch, length] x) => (float[batch, length] y) { y = Softmax(x) }"
    session = compared(text, ({"x": ramp(1, length)} for length in [5, *range(1, 30_000, 37)]))
    assert session.compilations == 4 and len(session._model._forms) == 1


def test_sizes_in_any_order_are_compiled_rarely(compared):
    sizes = np.random.default_rng(0).integers(0, [40, 200], (300, 2))
    text = "(float[?, ?] x, float[?, ?] w) => (float[?, ?] y) { y = Add(x, w) }"
    assert compared(text, ({"x": ramp(*shape), "w": ramp(*shape)} for shape in sizes)).compilations <= 4


def test_axes_of_one_name_may_differ_and_a_rank_may_be_open(compared):
    text = "(float[n, n] x, float[] w) => (float[] y, float[] z) { y = Transpose(x) z = Neg(w) }"
    shapes = [((3, 3), (2,)), ((4, 4), (5,)), ((3, 4), (2,)), ((5, 2), (2,)), ((3, 3), (2, 2)), ((3, 3), ())]
    compared(text, ({"x": ramp(*x), "w": np.array(ramp(*w))} for x, w in shapes))


def test_an_open_size_is_broadcast(compared):
    text = "(float[a, 2] x, float[b, 2] w) => (float[?, 2] y) { y = Add(x, w) }"
    rows = [(3, 3), (3, 1), (1, 4), (5, 5), (9, 1), (1, 7), (1, 1)] * 2
    assert compared(text, ({"x": ramp(a, 2), "w": ramp(b, 2)} for a, b in rows)).compilations == 3


def test_an_open_size_is_squeezed_out(compared):
    text = "(float[a, b] x) => (float[] y) { y = Squeeze(x) }"
    compared(text, ({"x": ramp(*shape)} for shape in [(2, 3), (1, 3), (4, 1), (4, 5), (1, 1)]))


def test_only_the_axis_that_must_be_fixed_is(compared):
    text = """(float[batch, length, width] x) => (float[batch, length, width] y) <int64 two = {2}> {
        shape = Shape(x)
        width = Gather(shape, two)
        axis = Mod(width, two)
        y = CumSum(x, axis)
    }"""
    session = compared(text, ({"x": ramp(2, length, width)} for length in range(2, 9) for width in (2, 3)))
    assert session.compilations == 2


def test_a_value_that_decides_a_shape(compared):
    text = "(float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    shapes = [[2, 6], [3, 4], [2, 6], [6, 2], [-1, 4], [12, 1], [4, -1]]
    compared(text, ({"x": ramp(12), "shape": np.int64(shape)} for shape in shapes))


def test_a_value_that_keeps_changing_gets_a_bound_that_grows(compared):
    text = "(int64 end) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> { y = Range(zero, end, one) }"
    session = compared(text, ({"end": np.array(end)} for end in [*range(1, 200), 20_000, 5, 30_000]))
    assert session.compilations == 5


def test_sizes_that_the_model_cannot_take_are_an_error_and_do_no_harm(compared):
    text = "(float[n] x, float[n] w) => (float[n] y) { y = Add(x, w) }"
    session = compared(text, [{"x": ramp(3), "w": ramp(3)}])
    for _ in range(3):
        with pytest.raises(ort.Fail, match="Add"):
            session.run(None, {"x": ramp(3), "w": ramp(4)})
    assert session.run(None, {"x": [1, 2], "w": [3, 4]})[0].tolist() == [4, 6] and session.compilations <= 2


def test_room_is_given_up_where_it_would_take_too_much(compared):
    text = """(float[n] x) => (float y) <int64[1] axis = {1}> {
        column = Unsqueeze(x, axis)
        pairs = Sub(column, x)
        cube = Einsum<equation = "ij,jk,kl->ijkl">(pairs, pairs, pairs)
        sums = Softmax(cube)
        y = ReduceMax<keepdims = 0>(sums)
    }"""
    [form] = compared(text, [{"x": ramp(8)}, {"x": ramp(9)}])._model._forms
    assert form.bytes() < 1 << 20


@pytest.mark.parametrize(("most_bytes", "kept"), [(_adaptive.MOST_BYTES, _adaptive.MOST_FORMS), (0, 2)])
def test_old_forms_are_freed(graph, monkeypatch, most_bytes, kept):
    monkeypatch.setattr(_adaptive, "MOST_BYTES", most_bytes)
    session = ort.InferenceSession(graph("(float[] x) => (float[] y) { y = Neg(x) }").SerializeToString())
    models = weakref.WeakSet()
    for rank in range(1, 21):
        session.run(None, {"x": ramp(*[1] * rank)})
        session.run(None, {"x": ramp(1)})
        models.update(form.model for form in session._model._forms)
    assert len(models) == kept and session.compilations == 20


def test_threads_share_a_session_while_it_grows(graph):
    model = graph("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }").SerializeToString()
    session, together = ort.InferenceSession(model), threading.Barrier(8)

    def work(seed):
        together.wait()
        for most in range(2, 2000, 20):
            x = ramp(*np.random.default_rng([seed, most]).integers(1, [5, most]))
            assert np.array_equal(session.run(None, {"x": x})[0], -x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert session.compilations <= 5


@pytest.mark.parametrize("seed", range(20))
def test_the_widest_plan_takes_all_that_came_before(seed):
    random, plans, seen = np.random.default_rng(seed), [], []
    declared = {name: random.choice(np.array(["n", "m", "n + 1", None]), 2).tolist() for name in "xyz"}
    for _ in range(12):
        seen.append({name: np.empty(random.choice([0, 1, 1, 2, 2, 900], 2), bool) for name in declared})
        plan = widest(seen[-1], declared, plans)
        narrower = [each(seen[-1]) for each in (plan.without_ones, plan.tightened)] + [plan.holding("x", seen[-1])]
        assert all(map(plan.fits, seen)) and all(map(plan.covers, plans + narrower))
        assert all(each.fits(seen[-1]) for each in narrower)
        plans = [plan]


def test_a_switch_is_held_if_its_other_branch_cannot_be_compiled(compared):
    text = """(float[n] x, bool flat) => (float[] y) {
        y = If(flat) <
            then_branch = a () => (float[] same) { same = Neg(x) },
            else_branch = b () => (float[] column) <int64[1] axis = {1}> { column = Unsqueeze(x, axis) }
        >
    }"""
    session = compared(text, ({"x": ramp(n), "flat": np.array(n % 2 == 0)} for n in range(2, 12)))
    assert session.compilations == 2


@pytest.mark.parametrize(
    "text",
    [
        "(int64[3] shape) => (float[?, ?, ?] y) { y = ConstantOfShape(shape) }",
        "(int64[3] shape) => (float[?, ?, ?] y) <float[1, 2, 1] x = {1, 2}> { y = Tile(x, shape) }",
        "(int64[3] shape) => (float y) { a = ConstantOfShape(shape) b = Softmax(a) y = ReduceSum<keepdims = 0>(b) }",
    ],
)
def test_a_bound_on_several_axes_is_lowered(compared, text):
    shapes = [*np.random.default_rng(0).integers(1, 20, (30, 3)), [2, 3000, 1], [3, 4, 5]]
    session = compared(text, ({"shape": np.int64(shape)} for shape in shapes))
    assert session.compilations <= 8
    assert all(np.prod(form.model.outputs[0].shape) <= 8 << 20 for form in session._model._forms)


def test_a_bound_is_lowered_when_an_open_size_multiplies_it(compared):
    text = "(float[n] x, int64[3] shape) => (float[?, ?, ?] y) { y = Expand(x, shape) }"
    sizes = [(a, 2, n) for n in (2, 30_000, 3) for a in range(1, 6)]
    compared(text, ({"x": ramp(shape[2]), "shape": np.int64(shape)} for shape in sizes))


def test_a_bound_that_nothing_can_replace_is_lowered(compared):
    text = """(int64[n, 3] x) => (float[?, ?, ?] y) <int64[1] axis = {0}> {
        shape = ReduceSum<keepdims = 0>(x, axis)
        y = ConstantOfShape(shape)
    }"""
    compared(text, ({"x": np.int64(np.arange(3000).reshape(-1, 3) < 3 * rows)} for rows in (4, 20, 9)))


def test_a_process_that_is_forked_during_a_compilation_can_compile(graph, monkeypatch):
    session = ort.InferenceSession(graph("(float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    child = multiprocessing.get_context("fork").Process(target=session.run, args=(None, {"x": ramp(3)}), daemon=True)

    def forking(*arguments, **options):
        monkeypatch.undo()
        child.start()
        return _adaptive.compile(*arguments, **options)

    monkeypatch.setattr(_adaptive, "compile", forking)
    session.run(None, {"x": ramp(3)})
    child.join(60)
    assert child.exitcode == 0


def test_a_length_that_no_room_holds_leaves_none_behind(compared):
    text = """(int64[n] x) => (float[?, 64] y) <int64[1] width = {64}> {
        rows = ReduceSum(x)
        shape = Concat<axis = 0>(rows, width)
        y = ConstantOfShape(shape)
    }"""
    session = compared(text, [{"x": np.ones(2000, np.int64)}])
    forms = session._model._forms
    with pytest.raises(ort.Fail):
        session.run(None, {"x": np.full(2000, 1 << 40)})
    assert session._model._forms == forms
