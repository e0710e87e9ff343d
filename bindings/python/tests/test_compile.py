import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

import castnet

COMMAND = Path(sysconfig.get_path("scripts"), "castnet")
# A choice of NumPy's kernels for the real processor does not hold for the emulated one.
OLDER_PYTHON = ["qemu-x86_64", "-cpu", "Westmere", "-U", "OPENBLAS_CORETYPE", sys.executable, "-c"]
FEEDS = {"pixels": [[1, 1, 1]], "shift": [0]}


def test_a_path_bytes_and_a_proto_give_what_the_command_does(affine, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(affine.SerializeToString())
    flags = ["--dim=batch=1,4", "--cpu=x86-64-v2", "--optimize=size", "--instrument"]
    subprocess.run([COMMAND, "compile", path, *flags, "-o", tmp_path / "m.cnb"], check=True)
    for source in (path, str(path), path.read_bytes(), affine):
        model = castnet.compile(
            source, dims={"batch": (1, np.int64(4))}, cpu="x86-64-v2", optimize="size", instrument=True
        )
        assert model.to_bytes() == (tmp_path / "m.cnb").read_bytes()


def test_shapes_constants_and_params(affine, tmp_path):
    np.savez(tmp_path / "w.npz", w=np.float32([7, 8, 9]))
    for params in ({"w": np.float32([7, 8, 9])}, tmp_path / "w.npz"):
        model = castnet.compile(affine, shapes={"pixels": (1, 3)}, constants={"shift": [41]}, params=params)
        outputs = model.run({"pixels": [[1, 1, 1]]})
        assert outputs["y"].tolist() == [[7, 8, 9]] and outputs["next"] == 42


def test_it_quantizes_with_the_profile_of_the_command(digits, records, tmp_path):
    np.savez(tmp_path / "samples.npz", image=records[0][:100])
    profile = tmp_path / "profile.json"
    subprocess.run([COMMAND, "calibrate", digits, "--inputs", tmp_path / "samples.npz", "-o", profile], check=True)
    model = castnet.compile(digits.read_bytes(), dims={"batch": 200}, quantize=profile, scheme="symmetric")
    assert model.weights_bytes < castnet.compile(digits, dims={"batch": 200}).weights_bytes / 2
    assert np.mean(model.run({"image": records[0][-200:]})["scores"].argmax(axis=1) == records[1][-200:]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"(?s)--dim batch=1.*dims=\{NAME: N\}"),
        ({"dims": {"bacth": 1}}, 'did you mean "batch"'),
        ({"dims": {"batch": -1}}, "batch=-1"),
        ({"dims": {"batch": 1}, "cpu": "z80"}, "z80"),
        ({"dims": {"batch": 1}, "optimize": "fast"}, "fast"),
        ({"dims": {"batch": 1}, "max_ram": 8}, "the limit is 8"),
        ({"dims": {"batch": 1}, "constants": {"shift": ["text"]}}, "no element type"),
    ],
)
def test_a_refusal_says_what_to_change(affine, options, message):
    with pytest.raises(castnet.CompileError, match=message):
        castnet.compile(affine, **options)


def test_what_is_no_model_or_stream(affine, tmp_path):
    for read in (castnet.compile, castnet.load):
        with pytest.raises(FileNotFoundError, match="absent"):
            read(tmp_path / "absent")
    with pytest.raises(castnet.CompileError, match="web page"):
        castnet.compile(b"<html>")
    with pytest.raises(TypeError, match="export it to ONNX"):
        castnet.compile(object())
    (tmp_path / "cut.cnb").write_bytes(castnet.compile(affine, dims={"batch": 1}).to_bytes()[:-40])
    with pytest.raises(castnet.StreamError, match=r"cut\.cnb"):
        castnet.load(tmp_path / "cut.cnb")


def test_a_stream_is_saved_and_pickled(affine, tmp_path):
    model = castnet.compile(affine, dims={"batch": 1}, threads=2)
    model.save(tmp_path / "m.cnb")
    assert (tmp_path / "m.cnb").read_bytes() == model.to_bytes()
    assert model.to_bytes() in pickle.dumps(model)
    for copy in (castnet.load(tmp_path / "m.cnb"), castnet.load(model.to_bytes()), pickle.loads(pickle.dumps(model))):
        assert copy.functions == model.functions and copy.run(FEEDS)["y"].tolist() == [[1, 2, 3]]
    with pytest.raises(castnet.Error, match=r"\.cnb"):
        model.save(tmp_path / "m.txt")


@pytest.mark.parametrize("file", ["digits.o", "libdigits.a"])
def test_a_saved_object_links_into_a_c_program(digits, tmp_path, file):
    castnet.compile(digits, dims={"batch": 1}).save(tmp_path / file, name="digits")
    (tmp_path / file).with_suffix(".h").rename(tmp_path / "digits.h")
    subprocess.run(["cc", "-I.", digits.with_name("main.c"), file, "-o", "main"], cwd=tmp_path, check=True)
    assert "The digit is 7." in subprocess.check_output([tmp_path / "main"], text=True)


def test_a_model_for_another_machine_does_all_but_run(affine, tmp_path):
    model = pickle.loads(pickle.dumps(castnet.compile(affine, dims={"batch": 1}, target="riscv64gc-unknown-none-elf")))
    model.save(tmp_path / "m.o")
    assert int.from_bytes((tmp_path / "m.o").read_bytes()[18:20], "little") == 243  # ELF's number for RISC-V
    with pytest.raises(castnet.ProcessorError, match="riscv64"):
        model.run(FEEDS)


def test_by_default_a_pickle_runs_on_an_older_processor(affine):
    model = castnet.compile(affine, dims={"batch": 1})
    assert model.levels == ("x86-64-v2", "x86-64-v3", "x86-64-v4")
    code = f"import pickle, sys; m = pickle.load(sys.stdin.buffer); print(m.level, m.run({FEEDS})['y'])"
    worker = [*OLDER_PYTHON, code]
    assert subprocess.check_output(worker, input=pickle.dumps(model)) == b"x86-64-v2 [[1. 2. 3.]]\n"


def test_a_limit_on_the_level_travels_with_a_pickle(affine):
    model = castnet.compile(affine, dims={"batch": 1})
    limited = pickle.loads(pickle.dumps(model.limited_to("x86-64-v2")))
    assert limited.level == "x86-64-v2" and limited.run(FEEDS)["y"].tolist() == [[1, 2, 3]]
    assert castnet.load(limited.to_bytes()).level == model.level
    with pytest.raises(ValueError, match="x86-64-v3"):
        model.limited_to("z80")
    with pytest.raises(castnet.ProcessorError, match="aarch64"):
        model.limited_to("armv8-a")


def test_an_older_processor_names_the_feature_that_it_lacks(affine):
    model = castnet.compile(affine, dims={"batch": 1}, cpu="x86-64-v3")
    code = f"import pickle, sys; pickle.load(sys.stdin.buffer).run({FEEDS})"
    done = subprocess.run([*OLDER_PYTHON, code], input=pickle.dumps(model), capture_output=True)
    last = done.stderr.splitlines()[-1]
    assert b"ProcessorError" in last and b"avx2" in last and b"cpu" in last


def test_the_command_has_its_exit_statuses():
    for words, status in ((["--version"], 0), (["inspect", "absent.onnx"], 1), (["inspect"], 2)):
        assert subprocess.run([sys.executable, "-m", "castnet", *words], capture_output=True).returncode == status


def test_saving_spares_what_was_read_and_what_castnet_did_not_write(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load(digits), "m.onnx", save_as_external_data=True, location="m.cnb")
    (tmp_path / "m.h").write_text("/* Mine. */")
    model = castnet.compile("m.onnx", dims={"batch": 1})
    monkeypatch.chdir(tmp_path.parent)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for output in ("m.cnb", "m.o"):
        with pytest.raises(castnet.Error, match="would replace"):
            model.save(tmp_path / output)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("signatures", ["encode", ("encode", "decode")])
def test_signatures_reach_the_importer(affine, signatures):
    with pytest.raises(castnet.CompileError, match="only a TFLite file has signatures"):
        castnet.compile(affine, signatures=signatures)
