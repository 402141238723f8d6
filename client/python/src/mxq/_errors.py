"""What can go wrong, by what the caller can do about it."""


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
    """A resident tensor was deleted or has expired."""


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
    """The server or its device kept failing."""


class CheckpointError(Error, ValueError):
    """A file is damaged, or is no compressed checkpoint that this version reads."""
