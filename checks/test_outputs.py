"""Whatever stops a command, the files that it would have replaced stay whole."""

import signal
from pathlib import Path

import pytest

from checks.command import castnet, execute, succeed

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"
OUTPUTS = ["-o m.cnb", "-o m.o", "-o m.a --weights file"]


def compile_twice(folder: Path, output: str, hindrance: str) -> tuple[int, str]:
    """Compiles in a small file system of its own, and again after `hindrance`. The files must stay as they were."""
    script = f"""
        set -e
        mount -t tmpfs -o size=1m none "$1" && cd "$1"
        "$2" compile "$3" --dim batch=1 {output}
        before=$(cksum m.*)
        ( {hindrance}; exec "$2" compile "$3" --dim batch=2 {output} ) || status=$?
        [ "$before" = "$(cksum m.*)" ] || exit 99
        exit $status
    """
    done = execute("unshare", "--map-root-user", "--mount", "bash", "-c", script, "-", folder, castnet(), DIGITS)
    return done.returncode, done.stderr


@pytest.mark.parametrize("output", OUTPUTS)
def test_killed_while_it_writes(tmp_path, output):
    assert compile_twice(tmp_path, output, "ulimit -c 0 -f 20")[0] == 128 + signal.SIGXFSZ


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("room", ["0", "16K"])
def test_a_full_disk(tmp_path, output, room):
    status, message = compile_twice(tmp_path, output, f"cat /dev/zero > fill 2>&- || truncate -s -{room} fill")
    assert status == 1 and "cannot write m." in message and "No space left" in message


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_folder_that_cannot_be_written(tmp_path, output):
    status, message = compile_twice(tmp_path, output, 'mount -o remount,ro,bind "$1"')
    assert status == 1 and "cannot write m." in message and "Read-only" in message


def test_a_full_standard_output_is_an_error():
    line = f'"{castnet()}" inspect "{DIGITS}" --dim batch=1 2>&1 > /dev/full; echo "status $?"'
    assert succeed("bash", "-c", line).endswith("No space left on device (os error 28)\nstatus 1\n")
