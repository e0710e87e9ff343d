"""The README's commands and programs, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(folder, *command):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return subprocess.check_output(command, cwd=folder, env={**os.environ, "PATH": path}, text=True)


def test_the_digit_classifier(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert run(tmp_path, "sh", "-ec", blocks("README.md", "sh")[0]).endswith("The digit is 7.\n")
    assert "name='image'" in run(tmp_path, sys.executable, "-c", *blocks("docs/python.md", "python"))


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
    (tmp_path / "main.c").write_text(*blocks("README.md", "c"))
    (_, commands), (_, program) = blocks("README.md", "sh"), blocks("README.md", "python")
    assert re.search(r"label\n.* blue\n.* green\n.* red\n", run(tmp_path, "sh", "-ec", commands))
    run(tmp_path, "sh", "-ec", "cc main.c resnet.o && ./a.out && test -s resnet.html")
    assert run(tmp_path, sys.executable, "-c", program + "print(scores[0, 2:4])") == "[ 0. -9.]\n"
