"""State, in sessions and in the runs of a model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import castnet

ROOM = 200


@pytest.fixture(scope="module")
def model(graph, tmp_path_factory):
    """It appends `x` to `past.0` and `-x` to `past.1`, and sums each row of the first. It has been through a file."""
    appender = graph("""
        (float[2, new] x, float[2, past] "past.0", float[2, past] "past.1")
            => (float[2] y, float[2, total] "next.0", float[2, total] "next.1") <int64[1] axes = {1}> {
            "next.0" = Concat<axis = 1>("past.0", x)
            negated = Neg(x)
            "next.1" = Concat<axis = 1>("past.1", negated)
            y = ReduceSum<keepdims = 0>("next.0", axes)
        }""")
    dims, path = {"new": range(1, ROOM + 1), "past": range(ROOM)}, tmp_path_factory.mktemp("state") / "appender.cnb"
    castnet.compile(appender, dims, state={"past.*": "next.*"}, cpu="native").save(path)
    return castnet.load(path)


def ones(count):
    return {"x": np.ones((2, count), np.float32)}


def listed(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_sessions_go_on_go_back_and_start_again(model):
    one, other = model.session(), model.session()
    assert listed(one.run({"x": [[1, 2], [10, 20]]})) == {"y": [3, 30]}
    assert listed(other.run(ones(5))) == {"y": [5, 5]}
    assert listed(one.run(ones(1))) == {"y": [4, 31]}
    assert (one.length, other.length) == (3, 5)
    one.rewind(1)
    assert listed(one.state()) == {"past.0": [[1], [10]], "past.1": [[-1], [-10]]}
    other.restore(one.state())
    one.reset()
    assert [listed(session.run(ones(1)))["y"] for session in (one, other)] == [[1, 1], [2, 11]]


def test_a_model_takes_and_gives_dense_state(model):
    assert model.inputs[1].next_lengths == (2, "new + past")
    first = model.run({"x": [[1, 2], [10, 20]]})
    state = {name: first[name] for name in model.functions[0].state}
    second = listed(model.run(ones(1) | state))
    assert second == {"past.0": [[1, 2, 1], [10, 20, 1]], "past.1": [[-1, -2, -1], [-10, -20, -1]], "y": [4, 31]}
    with pytest.raises(castnet.InputError, match="disagree"):
        model.run(ones(1) | {"past.0": first["past.0"]})


@pytest.mark.parametrize(("length", "count"), [(ROOM - 1, 2), (ROOM, 1)])
def test_a_full_cache_stays_as_it_was(model, length, count):
    session = model.session()
    session.run(ones(length))
    before = session.state()
    for run in (lambda: session.run(ones(count)), lambda: model.run(ones(count) | before)):
        with pytest.raises(castnet.StateFullError, match=f"from {length} to {ROOM + 1}"):
            run()
    assert listed(session.state()) == listed(before)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda session: session.rewind(3), "past the state's length, which is 2"),
        (lambda session: session.rewind(-1), "from 0 to 2"),
        (lambda session: session.run(ones(1) | session.state()), "holds the state 'past.0'"),
        (lambda session: session.run({}), "no value was given for .'x'"),
        (lambda session: session.run({"x": np.ones((2, 1))}), "must be float32"),
        (lambda session: session.run({"x": [1, 2]}), "has the shape"),
        (lambda session: session.restore({"past.0": [[1], [2]]}), "no value was given for .'past.1'"),
        (lambda session: session.restore(session.state() | {"past.0": [[1], [2]]}), "as in the rest of the state"),
        (lambda session: session.restore(ones(1)), "no state 'x'"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(model, misuse, message):
    session = model.session()
    session.run(ones(2))
    with pytest.raises(castnet.InputError, match=message):
        misuse(session)
    assert listed(session.run(ones(1))) == {"y": [3, 3]}


def test_threads_that_share_a_session_take_turns(model):
    session = model.session()
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda _: session.run(ones(1))["y"][0], range(ROOM))
    assert sorted(sums) == list(range(1, ROOM + 1))


def test_state_of_a_fixed_shape_and_random_state(graph):
    streaming = graph("""
        (float[2] x, float[2] h) => (float[2] y, float[2] hn, float[2] noise) {
            hn = Add(h, x)
            y = Neg(hn)
            noise = RandomUniformLike(x)
        }""")
    model, x = castnet.compile(streaming, state={"h": "hn"}, cpu="native"), {"x": np.float32([1, 2])}
    session = model.session(seed=7)
    first, second = session.run(x), session.run(x)
    assert list(second) == ["y", "noise"] and second["y"].tolist() == [-2, -4] and session.length == 0
    assert first["noise"].tolist() == model.run(x, seed=7)["noise"].tolist() != second["noise"].tolist()
    with pytest.raises(castnet.InputError, match='overwrites the state "h"'):
        session.rewind(0)
    session.reset()
    assert session.run(x)["y"].tolist() == [-1, -2]
    with pytest.raises(castnet.CompileError, match="no output"):
        castnet.compile(streaming, state={"h": "h_next"})
