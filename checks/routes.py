"""The ways from a model file to its outputs. Each prepares a case once and then runs its data sets."""

import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import numpy as np

from checks import board
from checks.case import Array, Case, read_tensors, write_tensors
from checks.command import castnet, execute, output_of, succeed
from checks.compare import compare
from checks.failure import Failure, Kind

Runner = Callable[[Path], list[Array]]
Route = Callable[[Case, Path], Runner]

# A panic, and a verifier that rejects the compiler's own work, end with the same exit status as a refusal.
OWN_FAULTS = ("internal error", "cannot compile: in the stage")


def check(case: Case, route: Route) -> None:
    """Raise a `Failure` unless every data set gives its expected outputs."""
    with TemporaryDirectory() as scratch:
        run = route(case, Path(scratch))
        if not case.data_sets:
            raise Failure(Kind.WRONG, "the model was accepted, but there are no tensors to compare")
        for data in case.data_sets:
            compare(run(data), read_tensors(data, "output"), case.settings)


def require_acceptance(done: CompletedProcess[str], case: Case, output: Path) -> None:
    """Tell a clean refusal of a model from a crash. `output` is the folder for the command's files."""
    message = done.stderr.replace(f"{case.folder}/", "")
    if done.returncode == 1 and message.strip() and not any(fault in message for fault in OWN_FAULTS):
        if any(output.iterdir()):
            raise Failure(Kind.CRASHED, f"a file was left behind after {message}")
        raise Failure(Kind.REFUSED, message)
    output_of(done)


def compile_to(output: Path, case: Case, *flags: str) -> None:
    done = execute(castnet(), "compile", case.model, "-o", output, *case.compile_flags(), *flags)
    require_acceptance(done, case, output.parent)


def run_command(case: Case, data: Path, scratch: Path, *subject: object) -> tuple[CompletedProcess[str], Path]:
    """`castnet run`, and the folder that it was to fill."""
    inputs, outputs = scratch / f"{data.name}.in", scratch / f"{data.name}.out"
    write_tensors(inputs, "input", case.inputs(data))
    outputs.mkdir()
    return execute(castnet(), "run", *subject, "--inputs", inputs, "-o", outputs), outputs


def via_interpreter(case: Case, scratch: Path) -> Runner:
    def run(data: Path) -> list[Array]:
        done, outputs = run_command(case, data, scratch, case.model, *case.compile_flags(), "--backend=interpreter")
        require_acceptance(done, case, outputs)
        return [value for _, value in read_tensors(outputs, "output")]

    return run


def via_stream(case: Case, scratch: Path) -> Runner:
    stream = scratch / "model.cnb"
    compile_to(stream, case)

    def run(data: Path) -> list[Array]:
        done, outputs = run_command(case, data, scratch, stream)
        output_of(done)
        return [value for _, value in read_tensors(outputs, "output")]

    return run


def via_object(case: Case, scratch: Path, target: str | None = None) -> Runner:
    """Link the object into driver.c. Another architecture needs Debian's cross gcc and qemu-user."""
    arch = target.split("-")[0].removesuffix("gc") if target else platform.machine()
    arch, system = ("arm", "linux-gnueabihf") if arch == "armv7" else (arch, "linux-gnu")
    prefix, emulator = ("", []) if arch == platform.machine() else (f"{arch}-{system}-", [f"qemu-{arch}"])
    model, driver, program = scratch / "model.o", Path(__file__).with_name("driver.c"), scratch / "driver"
    compile_to(model, case, *([f"--target={target}"] if target else []))
    if undefined := succeed(f"{prefix}nm", "--undefined-only", model).split()[1::2]:
        raise Failure(Kind.CRASHED, f"undefined symbols: {' '.join(undefined)}")
    strict = ("-std=gnu99", "-Wall", "-Wextra", "-Werror")
    succeed(f"{prefix}gcc", *strict, "-static", "-I", scratch, driver, model, "-o", program)

    def run(data: Path) -> list[Array]:
        inputs = {scratch / f"input_{n}": value for n, (_, value) in enumerate(case.inputs(data))}
        outputs = {scratch / f"output_{n}": value for n, (_, value) in enumerate(read_tensors(data, "output"))}
        for file, value in inputs.items():
            file.write_bytes(value.tobytes())
        for file, value in outputs.items():
            file.write_bytes(b"\xff" * value.nbytes)
        # qemu reserves more memory than the usual limit.
        output_of(execute(*emulator, program, len(inputs), *inputs, *outputs, memory=None))
        return [np.fromfile(file, value.dtype).reshape(value.shape) for file, value in outputs.items()]

    return run


def via_board(case: Case, scratch: Path, cpu: str) -> Runner:
    model = scratch / "model.o"
    compile_to(model, case, f"--cpu={cpu}")

    def run(data: Path) -> list[Array]:
        inputs, like = ([value for _, value in named] for named in (case.inputs(data), read_tensors(data, "output")))
        return board.run(cpu, model, inputs, like).outputs

    return run


def for_target(target: str) -> Route:
    """The route to a board, or to Linux on the machine of a triple."""
    return partial(via_board, cpu=target) if target in board.BOARDS else partial(via_object, target=target)


ROUTES: dict[str, Route] = {"interpreter": via_interpreter, "stream": via_stream, "object": via_object}
