"""The ways in which a case fails."""

from enum import StrEnum


class Kind(StrEnum):
    REFUSED = "refused"  # The compiler gave an error and wrote nothing.
    WRONG = "wrong"  # It accepted the model, and the outputs differ from the reference.
    CRASHED = "crashed"  # Anything else: a panic, a signal, a hang, an internal error or an error at run time.


class Failure(Exception):
    """How a case failed, and one line on why."""

    def __init__(self, kind: Kind, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = " ".join(detail.split())

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"
