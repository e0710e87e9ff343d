"""What counts as the right answer."""

import numpy as np

from checks.case import Array, Named, Settings
from checks.failure import Failure, Kind


def compare(outputs: list[Array], expected: list[Named], settings: Settings) -> None:
    if len(outputs) != len(expected):
        raise Failure(Kind.WRONG, f"{len(outputs)} outputs, expected {len(expected)}")
    for got, (name, want) in zip(outputs, expected, strict=True):
        if problem := mismatch(got, want, settings):
            raise Failure(Kind.WRONG, f"{name}: {problem}")


def mismatch(got: Array, want: Array, settings: Settings) -> str | None:
    """Types, shapes and integers must be equal and floats close, unless the settings allow more."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "biuOUS":
        wrong = np.abs(got.astype(np.int64) - want) > settings.steps if settings.steps else got != want
    elif settings.rms is not None:
        error = np.linalg.norm(widen(got) - widen(want)) / np.linalg.norm(widen(want))
        return None if error <= settings.rms else f"a relative rms error of {error:.4f}, above {settings.rms}"
    else:
        wrong = ~close(got, want, settings)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {want.size} values differ, first {got[wrong][0]} for {want[wrong][0]}"


def close(got: Array, want: Array, settings: Settings) -> Array:
    # As in ONNX's own test runner: one step of a bfloat16 is already more than the usual tolerance.
    rtol = max(settings.rtol, 2**-6 if want.dtype.name == "bfloat16" else 0)
    got, want = widen(got), widen(want)
    atol = settings.atol
    if atol is None:
        atol = 1e-4 * np.abs(want[np.isfinite(want)]).max(initial=1e-3)
    return np.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)


def widen(values: Array) -> Array:
    return values.astype(np.complex128)
