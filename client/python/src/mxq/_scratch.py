"""Resident tensors that last for one call."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mxq import _resident
from mxq._connection import CONNECT_SECONDS
from mxq._errors import Error
from mxq._fleet import Fleet, Lane
from mxq._scope import Scope

_WAIT_SECONDS = 2  # A server that hangs must not hold a call for long after its deadline.


@contextmanager
def scratch(fleet: Fleet, lane: Lane) -> Iterator[list[str]]:
    """Gives a list for names. However the block ends, those tensors are deleted."""
    names: list[str] = []
    hold = ExitStack()

    def delete() -> None:
        # Not under the call's scope, nor the client's: either may be what has ended the block.
        with hold, Scope().inner(CONNECT_SECONDS) as scope:
            for name in names:
                with suppress(Error):  # What cannot be reached expires by itself.
                    _resident.delete_by_name(lane, name, scope)

    try:
        hold.enter_context(fleet.held_open())
        yield names
    finally:
        if names:
            deleting = threading.Thread(target=delete, name="mxq", daemon=False)
            deleting.start()
            deleting.join(_WAIT_SECONDS)
        else:
            hold.close()
