"""Orders the faults of tests/faults/ordered_fault.h."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FILE_CALLS = ["open", "read", "write", "sync", "rename", "mkdir", "stat", "list", "remove"]
JOB_CALLS = ["submit", "finish"]


@dataclass
class Fault:
    """The `at`th `call` of a program that has this `environment` fails."""

    call: str
    at: int
    proof: Path
    message = "an injected fault"

    @property
    def fired(self) -> bool:
        return self.proof.exists()

    @property
    def environment(self) -> dict[str, str]:
        order = {"CALL": self.call, "AT": self.at, "PROOF": self.proof}
        return {f"MXQ_FAIL_{key}": str(value) for key, value in order.items()}


def sweep(call: str, folder: Path, attempt: Callable[[Fault], None]) -> int:
    """Makes an attempt with each such call failing in turn, and a last one in which the fault comes
    too late to fire. Gives the number that fired."""
    for at in itertools.count(1):
        fault = Fault(call, at, folder.resolve() / "fired")
        fault.proof.unlink(missing_ok=True)
        try:
            attempt(fault)
        except AssertionError as error:
            error.add_note(f"when {call} number {at} was to fail")
            raise
        if not fault.fired:
            return at - 1
