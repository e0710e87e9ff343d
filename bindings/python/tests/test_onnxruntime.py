"""`castnet.onnxruntime`, beside ONNX Runtime itself."""

import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import castnet
import castnet.onnxruntime as ort

both = pytest.mark.parametrize("runtime", [onnxruntime, ort], ids=["theirs", "ours"])
FEEDS = {"pixels": np.float32([[1, 1, 1], [2, 2, 2]]), "shift": np.int64([5, 6])}
RESULTS = [[[1, 2, 3], [2, 4, 6]], [6, 7]]


def listed(arrays):
    return [array.tolist() for array in arrays]


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def errors(runtime):
    return sys.modules[f"{runtime.__name__}.capi.onnxruntime_pybind11_state"]


@pytest.fixture
def model(affine):
    return affine.SerializeToString()


@both
def test_a_path_or_bytes_and_names_or_none(runtime, model, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model)
    for source in (model, path, str(path)):
        session = runtime.InferenceSession(source)
        assert type(results := session.run(None, FEEDS)) is list and listed(results) == RESULTS
    assert listed(session.run([], FEEDS)) == RESULTS
    assert listed(session.run(output_names=["next", "y"], input_feed=FEEDS)) == RESULTS[::-1]
    assert listed(session.run(["y"], {"pixels": np.asfortranarray(FEEDS["pixels"]), "shift": [5, 6]})) == RESULTS[:1]


@both
def test_the_files_may_change_once_a_session_has_them(runtime, graph, tmp_path, monkeypatch):
    model = graph("(float[n, 1] x) => (float[n, 300] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, 2, np.float32), "w"))
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="data")
    session = runtime.InferenceSession("model.onnx")
    # ONNX Runtime maps external data.
    for name in ["model.onnx", "data"][: 1 + (runtime is ort)]:
        Path(name).write_bytes(b"gone")
    monkeypatch.chdir("/")
    assert session.run(None, {"x": np.float32([[3]])})[0].tolist() == [[6] * 300]


def test_inputs_outputs_and_metadata_are_spelled_alike(graph):
    model = graph("""
        (float[batch, ?, 3] a, float16[2] b, bool c, uint8[] d, double[2] e)
        => (float[batch, ?, 3] x, double[2] y, uint8[] z)
        <double[2] e = {1, 2}> {
            x = Relu(a)
            y = Neg(e)
            z = Identity(d)
        }""")
    for version in (None, 7):
        sessions = [runtime.InferenceSession(model.SerializeToString()) for runtime in (onnxruntime, ort)]
        for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
            assert described(getattr(sessions[0], method)()) == described(getattr(sessions[1], method)())
        theirs, ours = (session.get_modelmeta() for session in sessions)
        assert vars(ours) == {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}
        assert sessions[0].get_providers() == sessions[1].get_providers() == ort.get_available_providers()
        model.model_version, model.producer_name, model.domain = version or 1, "maker", "org.example"
        model.doc_string, model.graph.doc_string = "about the model", "about its graph"
        onnx.helper.set_model_props(model, {"names": "{0: 'café'}", "rate": "16000"})
    assert ours.custom_metadata_map["rate"] == "16000" and ort.get_device() == "CPU"


@both
def test_a_fixed_model_gives_the_shapes_that_it_leaves_out(runtime, graph):
    model = graph("(float[2, 3] x) => (float[] y, float[2, 3] x, float[?, ?] y2) { y = Transpose(x) y2 = Identity(y) }")
    session = runtime.InferenceSession(model.SerializeToString())
    assert [output.shape for output in session.get_outputs()] == [[3, 2], [2, 3], [3, 2]]
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert listed(session.run(None, {"x": x})) == listed([x.T, x, x.T])


@both
def test_an_input_with_a_default(runtime, graph):
    model = graph("(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 1}> { y = Add(x, w) }")
    session, x = runtime.InferenceSession(model.SerializeToString()), np.float32([1, 2])
    for step in range(5):
        assert session.run(None, {"x": x})[0].tolist() == [2, 3]
        assert session.run(None, {"x": x, "w": step * x})[0].tolist() == [1 + step, 2 + 2 * step]
    assert runtime is onnxruntime or session.compilations == 2


@pytest.mark.parametrize("classes", [[7, -3, 20], ["no", "yes"], ["10", "2", "é"]])
def test_zipmap_gives_dictionaries_and_labels_are_names(classes):
    x = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    model = to_onnx(LogisticRegression().fit(x, np.resize(classes, 12)), x[:1]).SerializeToString()
    sessions = [runtime.InferenceSession(model) for runtime in (onnxruntime, ort)]
    assert described(sessions[0].get_outputs()) == described(sessions[1].get_outputs())
    for rows in (1, 12):
        (labels, scores), (our_labels, our_scores) = (session.run(None, {"X": x[:rows]}) for session in sessions)
        assert our_labels.dtype == labels.dtype and our_labels.tolist() == labels.tolist()
        assert our_scores == [pytest.approx(row, abs=1e-6) for row in scores]


@both
def test_wrong_calls_raise_the_same_exceptions(runtime, model, graph, tmp_path):
    session, raised = runtime.InferenceSession(model), errors(runtime)
    for names, feeds in [
        (["z"], FEEDS),
        (None, FEEDS | {"other": FEEDS["shift"]}),
        (None, FEEDS | {"pixels": np.ones((2, 3))}),
        (None, FEEDS | {"pixels": np.ones((2, 4), np.float32)}),
        (None, FEEDS | {"pixels": np.ones(3, np.float32)}),
    ]:
        with pytest.raises(raised.InvalidArgument):
            session.run(names, feeds)
    with pytest.raises(ValueError, match="shift"):
        session.run(None, {"pixels": FEEDS["pixels"]})
    with pytest.raises(raised.NoSuchFile):
        runtime.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(raised.InvalidProtobuf):
        runtime.InferenceSession(model[:40])
    gather = graph("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }").SerializeToString()
    with pytest.raises(raised.InvalidArgument):
        runtime.InferenceSession(gather).run(None, {"x": [1, 2, 3], "i": [3]})
    assert listed(session.run(None, FEEDS)) == RESULTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(float[n] x) => (float[n] y) { y = Unheard(x) }", "Unheard"),
        ("(string[n] x) => (string[n] y) { y = Identity(x) }", "strings"),
        ("(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }", r"seq\(tensor\(float\)\)"),
    ],
)
def test_a_model_that_castnet_cannot_run_is_refused_at_once(graph, text, cause):
    with pytest.raises(ort.NotImplemented, match=cause) as refusal:
        ort.InferenceSession(graph(text).SerializeToString())
    assert isinstance(refusal.value, castnet.Error)


@both
def test_settings_that_cannot_change_a_result(runtime, model):
    options, run_options = runtime.SessionOptions(), runtime.RunOptions()
    theirs = onnxruntime.SessionOptions()
    for name in (name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))):
        assert (
            getattr(options, name) == getattr(getattr(theirs, name), "value", getattr(theirs, name)) or runtime != ort
        )
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = runtime.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena, options.inter_op_num_threads, options.log_severity_level = False, 2, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    run_options.logid = "mine"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    session = runtime.InferenceSession(model, options, [("CPUExecutionProvider", {"arena_extend_strategy": "x"})])
    assert listed(session.run(None, FEEDS, run_options)) == RESULTS and session.get_inputs()[0].shape == [2, 3]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    run_options.terminate = True
    with pytest.raises(errors(runtime).Fail):
        session.run(None, FEEDS, run_options)


def test_settings_that_castnet_cannot_honour(model):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    for ask, cause in [
        (lambda: ort.InferenceSession(model, options), "optimized_model_filepath"),
        (lambda: ort.InferenceSession(model, providers=["CUDAExecutionProvider"]), "CUDA"),
        (lambda: options.register_custom_ops_library("mine.so"), "mine.so"),
        (lambda: options.add_session_config_entry("session.load_model_format", "ORT"), "load_model_format"),
        (lambda: ort.OrtValue.ortvalue_from_numpy(FEEDS["shift"], "cuda"), "cuda"),
    ]:
        with pytest.raises(ort.NotImplemented, match=cause):
            ask()
    with pytest.warns(UserWarning, match="CUDA"):
        ort.InferenceSession(model, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


@both
def test_weights_can_be_replaced_and_runs_timed(runtime, model, tmp_path):
    options, weights = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(np.float32([0, 0, 1]))
    options.add_initializer("w", weights)
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = runtime.InferenceSession(model, options)
    assert session.run(["y"], FEEDS)[0].tolist() == [[0, 0, 1], [0, 0, 2]]
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())].count("model_run") == 1


@both
def test_values_bindings_and_callbacks(runtime, model):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 2
    session = runtime.InferenceSession(model, options)
    values = {name: runtime.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    assert listed(session.run(None, values)) == RESULTS
    assert listed(value.numpy() for value in session.run_with_ort_values(["y", "next"], values)) == RESULTS
    assert (values["pixels"].shape(), values["pixels"].data_type()) == ([2, 3], "tensor(float)")

    binding, buffer = session.io_binding(), np.zeros(2, np.int64)
    binding.bind_cpu_input("pixels", FEEDS["pixels"])
    binding.bind_input("shift", "cpu", 0, np.int64, [2], values["shift"].data_ptr())
    binding.bind_output("y")
    binding.bind_output("next", "cpu", 0, np.int64, [2], buffer.ctypes.data)
    session.run_with_iobinding(binding)
    assert listed(binding.copy_outputs_to_cpu()) == RESULTS and buffer.tolist() == RESULTS[1]

    calls = queue.Queue()
    session.run_async(None, FEEDS, lambda outputs, data, error: calls.put((listed(outputs), data, error)), "mine")
    assert calls.get(timeout=60) == (RESULTS, "mine", "")


def test_random_operators_advance_and_take_a_seed(graph, monkeypatch):
    model = graph("(float[n] x) => (float[n] y) { y = RandomNormalLike(x) }").SerializeToString()

    def draws():
        session = ort.InferenceSession(model)
        return [listed(session.run(None, {"x": [0, 0]})) for _ in range(2)]

    assert draws() != draws()
    monkeypatch.setattr(ort._session, "_seed", None)
    ort.set_seed(0)
    first, second = draws()
    assert [first, second] == draws() and first != second and len(first) == 1


def python(program, *arguments):
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_install_needs_numpy_alone(digits):
    program = """if True:
        import importlib.util, sys
        sys.modules.update(onnx=None, ml_dtypes=None)
        import castnet.onnxruntime, numpy
        castnet.onnxruntime.install()
        import onnxruntime.capi._pybind_state
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        scores, = InferenceSession(sys.argv[1]).run(None, {"image": numpy.zeros((3, 1, 8, 8), "f")})
        print(*scores.shape, onnxruntime.__name__, importlib.util.find_spec("onnxruntime").name)"""
    assert python(program, digits) == ["3", "10", "castnet.onnxruntime", "castnet.onnxruntime"]


def test_install_warns_if_it_comes_late(monkeypatch):
    monkeypatch.setattr(sys, "modules", dict(sys.modules))
    with pytest.warns(UserWarning, match="before install"):
        ort.install()


def test_thread_counts_are_followed_and_a_session_survives_a_fork(digits):
    program = """if True:
        import os, sys, numpy, castnet.onnxruntime as ort
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        for threads in (1, 0, 5):
            before, options = len(os.listdir("/proc/self/task")), ort.SessionOptions()
            options.intra_op_num_threads = threads
            sessions = [*globals().get("sessions", []), ort.InferenceSession(sys.argv[1], options)]
            run = lambda batch: sessions[-1].run(None, {"image": numpy.ones((batch, 1, 8, 8), "f")})[0]
            run(1), run(500)
            print(1 + len(os.listdir("/proc/self/task")) - before, flush=True)
        if os.fork() == 0:
            print(numpy.allclose(run(3000), run(1), atol=1e-4), flush=True)
            sessions.clear()
            sys.exit()
        print(os.wait()[1], len(os.sched_getaffinity(0)))"""
    *counts, agrees, status, cores = python("import warnings; warnings.simplefilter('ignore')\n" + program, digits)
    assert (counts, agrees, status) == (["1", cores, "5"], "True", "0")


@both
def test_none_is_left_out_and_a_scalar_takes_any_shape(runtime, graph):
    model = graph("(float x, float[1] w) => (float[] y) <float[1] w = {2}> { y = Mul(x, w) }")
    session = runtime.InferenceSession(model.SerializeToString())
    assert listed(session.run(None, {"x": np.float32([3]), "w": None, "unheard": None})) == [[6]]
    assert listed(session.run(None, {"x": np.float32([[3, 4]])})) == [[[6, 8]]]
    assert len({*session.get_inputs(), *session.get_outputs()}) == 2


@both
def test_values_take_onnx_types_and_are_arrays(runtime, model):
    value = runtime.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT64)
    value.update_inplace(runtime.OrtValue.ortvalue_from_numpy(FEEDS["shift"]))
    assert (value.element_type(), value.tensor_size_in_bytes(), value.has_value()) == (7, 16, True)
    assert listed([np.asarray(value), np.from_dlpack(value)]) == [[5, 6]] * 2
    session = runtime.InferenceSession(model)
    binding = session.io_binding()
    binding.bind_input("pixels", "cpu", 0, onnx.TensorProto.FLOAT, [2, 3], FEEDS["pixels"].ctypes.data)
    binding.bind_cpu_input("shift", FEEDS["shift"])
    binding.bind_output("next", "cpu", 0, onnx.TensorProto.INT64, [2], value.data_ptr())
    session.run_with_iobinding(binding)
    assert value.numpy().tolist() == RESULTS[1]


def test_the_inputs_of_a_run_that_is_under_way_may_be_replaced(model, monkeypatch):
    waiting, calls, feeds = [], [], dict(FEEDS)
    monkeypatch.setattr("threading.Thread.start", lambda thread: waiting.append(thread))
    ort.InferenceSession(model).run_async(None, feeds, lambda outputs, *_: calls.append(listed(outputs)), None)
    feeds["shift"] = np.int64([0, 0])
    waiting[0].run()
    assert calls == [RESULTS]
