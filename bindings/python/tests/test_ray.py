"""The Ray example. Ray looks for the machine's other addresses, so it runs in a network that has only loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import castnet

EXAMPLE = Path(__file__).parents[3] / "examples" / "ray" / "classify.py"
# The namespace of processes takes Ray's own with it when the example ends.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def classify(*words):
    command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", sys.executable, EXAMPLE, *words]
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as folder:
        settings = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local", "RAY_TMPDIR": folder}
        return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=240)


def test_every_sample_is_classified_though_the_last_batch_is_short(digits, records, tmp_path):
    images = records[0][:101]
    np.save(tmp_path / "images.npy", images)
    done = classify(digits, tmp_path / "images.npy", "--batch=16", "-o", tmp_path / "classes.npy")
    assert done.returncode == 0, done.stderr
    expected = castnet.compile(digits, dims={"batch": 101}).run({"image": images})["scores"].argmax(axis=1)
    assert np.load(tmp_path / "classes.npy").tolist() == expected.tolist()


def test_a_worker_that_cannot_run_the_code_says_so(digits, records, tmp_path):
    np.save(tmp_path / "images.npy", records[0][:4])
    done = classify(digits, tmp_path / "images.npy", "--target=riscv64gc-unknown-linux-gnu", "-o", tmp_path / "c.npy")
    assert done.returncode and "ProcessorError" in done.stderr and "riscv64" in done.stderr
    assert not (tmp_path / "c.npy").exists()
