"""The commands and programs that a new user meets, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest

import castnet

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(folder, *command):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return subprocess.check_output(command, cwd=folder, env={**os.environ, "PATH": path}, text=True)


@pytest.fixture
def folder(digits, tmp_path):
    shutil.copy(digits, tmp_path)
    return tmp_path


def test_the_path_for_python(folder):
    assert run(folder, sys.executable, "-c", *blocks("README.md", "python")) == "The digit is 1.\n"
    assert run(folder, sys.executable, "-c", *blocks("docs/onnxruntime.md", "python")).endswith("(7, 10) 2\n")
    (folder / "examples").symlink_to(ROOT / "examples")
    assert "name='image'" in run(folder, sys.executable, "-c", *blocks("docs/python.md", "python"))


def test_the_paths_for_c_and_for_firmware(folder):
    (folder / "main.c").write_text(*blocks("README.md", "c"))
    host, firmware = blocks("README.md", "sh")
    assert run(folder, "sh", "-ec", host).endswith("The digit is 1.\n")
    assert re.search(r"\s0\s+0\s.*digits.o\n$", run(folder, "sh", "-ec", firmware))


def test_a_saved_library_needs_no_castnet(folder):
    castnet.compile(folder / "digits.onnx", {"batch": 1}).save(folder / "digits.so")
    (folder / "main.c").write_text(*blocks("README.md", "c"))
    assert run(folder, "sh", "-ec", "cc main.c ./digits.so && ./a.out") == "The digit is 1.\n"


def test_from_a_model_to_c(graph, tmp_path):
    """PyTorch is too large to install for a test, so a model with the same interface stands for the export."""
    model = graph("""
        (float[1, 3, 224, 224] image) => (float[1, 1000] scores) <int64[4] pads = {0, 0, 0, 997}, float low = {-9}> {
            means = GlobalAveragePool(image)
            flat = Flatten(means)
            scores = Pad(flat, pads, low)
        }""")
    onnx.save(model, tmp_path / "resnet.onnx")
    (tmp_path / "classes.txt").write_text("\n".join(["red", "green", "blue", *["nothing"] * 997]))
    shutil.copy(ROOT / "docs" / "report.png", tmp_path / "photo.jpg")
    (tmp_path / "main.c").write_text(*blocks("docs/pytorch.md", "c"))
    (commands,), (_, program) = blocks("docs/pytorch.md", "sh"), blocks("docs/pytorch.md", "python")
    assert re.search(r"label\n.* blue\n.* green\n.* red\n", run(tmp_path, "sh", "-ec", commands))
    run(tmp_path, "sh", "-ec", "cc main.c resnet.o && ./a.out && test -s resnet.html")
    assert run(tmp_path, sys.executable, "-c", program + "print(scores[0, 2:4])") == "[ 0. -9.]\n"
