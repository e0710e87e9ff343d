"""What the command shows only on a terminal."""

import contextlib
import os
import pty
import subprocess
from pathlib import Path

from checks.command import castnet, execute

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"


def on_terminal(*words, **settings):
    ours, theirs = pty.openpty()
    with subprocess.Popen([castnet(), *words], stdout=theirs, stderr=theirs, env={"TERM": "xterm", **settings}):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # This is how a terminal ends.
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return shown.decode()


def test_colour():
    assert "\x1b[31m" in on_terminal("inspect", "absent.onnx")
    assert on_terminal("inspect", "absent.onnx", NO_COLOR="1").startswith("error: ")
    assert execute(castnet(), "inspect", "absent.onnx").stderr.startswith("error: ")


def test_progress():
    words = ("bench", DIGITS, "--dim=batch=1", "--seconds=0.8")
    assert "timing" in on_terminal(*words)
    assert execute(castnet(), *words).stderr == ""


def test_bash_completes_a_flag():
    script = f'source <("{castnet()}" completions bash); COMP_WORDS=(castnet inspect --rep); COMP_CWORD=2'
    assert execute("bash", "-c", f'{script}; _castnet castnet --rep inspect; echo "$COMPREPLY"').stdout == "--report\n"
