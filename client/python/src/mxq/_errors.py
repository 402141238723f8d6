"""What can go wrong, by what the caller can do about it."""

import errno


class Error(Exception):
    """The base of mxq's exceptions.

    Attributes:
        message: The cause, in the server's own words if it came from one.
        server: That server's address, or None.
    """

    message: str
    server: str | None

    def __init__(self, message: str, *, server: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.server = server

    def __str__(self) -> str:
        return f"server {self.server}: {self.message}" if self.server else self.message


class InvalidArgumentError(Error, ValueError):
    """An option is wrong, or a limit was passed."""


class UnsupportedTensorError(Error, TypeError):
    """A value is not a tensor of a kind and dtype that the call takes."""


class FailedPreconditionError(Error):
    """The call needs more staging than the server has, or its operands are in two places."""


class NotFoundError(Error):
    """A resident tensor was deleted or has expired, or a device or a model is not there."""


class UnauthenticatedError(Error):
    """The token is missing or wrong."""


class ResourceExhaustedError(Error):
    """The servers stayed full, or there is no room for a resident tensor."""


class UnavailableError(Error, ConnectionError):
    """No server answers, or a local one does not start."""


class DeadlineExceededError(Error, TimeoutError):
    """The call took longer than its `timeout_seconds`."""


class CancelledError(Error):
    """The client was closed, or the server kept dropping the call."""


class InternalError(Error):
    """A server or a device kept failing."""


class CheckpointError(Error, ValueError):
    """A file is damaged, or is no compressed checkpoint that this version reads."""


class _NewerFileError(CheckpointError):
    """It is not damaged, for all that is known, but needs a newer mxq or PyTorch."""


class _TooLargeError(Error):
    """A save passed the bytes that it was allowed, and wrote nothing."""


_BY_CODE = {
    "CANCELLED": CancelledError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "INTERNAL": InternalError,
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "UNAVAILABLE": UnavailableError,
}
_BY_OWN_CODE = _BY_CODE | {
    "DATA_LOSS": CheckpointError,
    "NEWER_FILE": _NewerFileError,
    "OUT_OF_RANGE": _TooLargeError,
    "UNIMPLEMENTED": InvalidArgumentError,
}


def from_status(code: str, message: str, server: str | None, error_number: int) -> Exception:
    """What the engine raises for an error of its own, or for one of `server`."""
    if server is not None:
        return _BY_CODE.get(code, Error)(message or code, server=server)
    if error_number or code == "ALREADY_EXISTS":
        return OSError(error_number or errno.EEXIST, message)
    return _BY_OWN_CODE.get(code, Error)(message)
