"""Runs an object as firmware on an emulated board of examples/firmware, and measures the run."""

import re
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checks.case import Array
from checks.command import succeed
from checks.failure import Failure, Kind

HERE = Path(__file__).parent
FIRMWARE = HERE.parent / "examples" / "firmware"
BOARDS = ("cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imac")


class Run(NamedTuple):
    outputs: list[Array]
    instructions: int  # To within 63, which is one tick of the slowest clock. 0 if there are too many for it.
    stack: int


def sizes(model: Path) -> dict[str, int]:
    """The sizes in the header of model.o, as CODE, WEIGHTS, WORKSPACE and STACK."""
    header = model.with_suffix(".h").read_text()
    return {name: int(size) for name, size in re.findall(r"^#define MODEL_([A-Z]+)_SIZE (\d+)$", header, re.MULTILINE)}


def table(model: Path, inputs: int, tensors: Sequence[Array]) -> str:
    state = re.findall(r"^#define MODEL_STATE_\w+_INDEX (\d+)$", model.with_suffix(".h").read_text(), re.MULTILINE)
    rows = ", ".join(f"{{{x.nbytes}, {x.itemsize}, {int(str(n) in state)}}}" for n, x in enumerate(tensors))
    counts = f"{sizes(model)['WORKSPACE']}, {inputs}, {len(tensors)}"
    return f"""{(HERE / "models.h").read_text()}
extern entry model_run;
extern const unsigned char model_weights[];
static const struct tensor tensors[] = {{{rows}}};
static const struct model models[] = {{{{"", model_run, model_weights, {counts}, tensors}}, {{0}}}};
"""


def run(board: str, model: Path, inputs: Sequence[Array], like: Sequence[Array]) -> Run:
    """Link model.o into board.c, and boot that. The outputs have the types and shapes of `like`."""
    folder, image = model.parent, model.with_suffix(".elf")
    (folder / "inputs").write_bytes(b"".join(tensor.tobytes() for tensor in inputs))
    (folder / "models.h").write_text(table(model, len(inputs), [*inputs, *like]))
    driver = folder / "board.c"
    driver.write_text((HERE / "board.c").read_text())
    succeed(FIRMWARE / "link", board, f"-Wa,-I{folder}", driver, model, "-o", image)
    command = [FIRMWARE / "boot", board, image, "-icount", "shift=0,sleep=off"]
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Failure(Kind.CRASHED, f"exit status {done.returncode}: {done.stderr.decode(errors='replace')}")
    per_million, status, ticks, stack, is_tidy = struct.unpack_from("<5I", done.stdout)
    if status or not is_tidy or stack > sizes(model)["STACK"]:
        raise Failure(Kind.CRASHED, f"status {status}, {stack} bytes of stack, and kept to its memory: {is_tidy}")
    starts = np.cumsum([20, *(tensor.nbytes for tensor in like)])
    outputs = [
        np.frombuffer(done.stdout, y.dtype, y.size, at).reshape(y.shape) for y, at in zip(like, starts, strict=False)
    ]
    return Run(outputs, round(ticks * 10**6 / per_million), stack)
