"""The exceptions: one for each status of the C library, and each also the built-in that fits."""


class Error(Exception):
    """The base of all of Tessera's failures."""


class ArgumentError(Error, ValueError):
    """A wrong argument, setting or order of calls."""


class UnsupportedError(Error, NotImplementedError):
    """A request that is well formed, but beyond what Tessera or this build does."""


class OutOfMemoryError(Error, MemoryError):
    """There is not enough host or device memory."""


class StorageError(Error, OSError):
    """The system refused to read or write a file."""


class NotFoundError(Error, FileNotFoundError, KeyError):
    """There is no such file, or no such name in it."""


class MismatchError(Error, ValueError):
    """A sound file does not fit what was asked of it."""


class DamagedError(Error):
    """Data fails its checks."""


class DeviceError(Error):
    """The GPU or one of its libraries failed."""


class CommunicationError(Error, ConnectionError):
    """Another rank cannot be reached."""


class DeadlineError(Error, TimeoutError):
    """A wait lasted longer than the context's `timeout`."""


# In the order of tess_status, from 1.
_BY_STATUS = (
    ArgumentError,
    UnsupportedError,
    OutOfMemoryError,
    StorageError,
    NotFoundError,
    MismatchError,
    DamagedError,
    DeviceError,
    CommunicationError,
    DeadlineError,
)


def from_status(status: int, message: str) -> Error:
    return (_BY_STATUS[status - 1] if 1 <= status <= len(_BY_STATUS) else Error)(message)


def to_status(error: BaseException) -> tuple[int, str]:
    """The status and message with which the C library tells other ranks of an exception."""
    if type(error) in _BY_STATUS:
        return _BY_STATUS.index(type(error)) + 1, str(error)
    nearest = (
        status
        for status, kind in enumerate(_BY_STATUS, 1)
        if isinstance(error, (kind, *kind.__bases__[1:2]))
    )
    return max(nearest, default=1), f"{type(error).__name__}: {error}"
