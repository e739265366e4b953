"""Errors that a user can act on, which the command line prints without a traceback, and helpers for their messages."""

import difflib
import os
from collections.abc import Iterable, Sequence


class MirtagError(Exception):
    """Base class of all errors that mirtag raises."""


class UsageError(MirtagError, ValueError):
    """An invalid setting or argument."""


class DataError(MirtagError, ValueError):
    """Data that is invalid for training or prediction."""


class TrackingError(MirtagError):
    """A failure of MLflow, its database or its artifact store."""


class FileError(MirtagError):
    """An unusable file. A batch operation reports it and continues.

    Parameters
    ----------
    path
        The file.
    cause
        A message, or the exception that the file caused. Its text becomes the attribute `reason`.
    """

    def __init__(self, path: str | os.PathLike[str], cause: str | BaseException) -> None:
        self.path = os.fspath(path)
        self.reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        super().__init__(self.path, self.reason)

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class Silent(FileError):
    """An audio file that contains only silence."""

    def __init__(self, path: str | os.PathLike[str], cause: str = "the audio is silent") -> None:
        super().__init__(path, cause)


class NotConvergedWarning(UserWarning):
    """An iterative fit reached its iteration limit before it converged."""


def format_error(error: BaseException) -> str:
    """Return the message to show a user for `error`. For an `OSError`, it starts with the file name."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def make_unknown_name_error(category: str, name: object, choices: Iterable[str]) -> UsageError:
    """Return the error for a `name` of a `category`, such as "task", that is not in `choices`, with the best match."""
    names = sorted(choices)
    message = f"unknown {category} {name!r}."
    for close_match in difflib.get_close_matches(str(name), names, n=1):
        message += f" Did you mean {close_match!r}?"
    return UsageError(f"{message} Choices: {', '.join(names) or 'none'}")


def format_truncated_list(names: Sequence[str], limit: int, separator: str = ", ") -> str:
    """Join the first `limit` of `names` with `separator`, and append the number of omitted names."""
    text = separator.join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text


def require(holds: object, message: str) -> None:
    """Raise `UsageError` with `message` unless the condition `holds` is true."""
    if not holds:
        raise UsageError(message)
