"""Errors, and the source locations that they name."""

from __future__ import annotations

import linecache
from typing import NamedTuple

from ad.tensor_spelling import spelling


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {linecache.getline(self.file, self.number).strip()}"


class Backward(Line):
    """A line, as the backward pass meets it."""


def backward(line: Line | None) -> Line | None:
    return line and Backward(*line)


class TraceError(Exception):
    """The function does something that cannot be compiled: says where, why, and what to do."""

    def __init__(self, cause: str, remedy: str = "", line: Line | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.line = cause, remedy, line

    def __str__(self) -> str:
        parts = self.cause, f"  {self.line}" if self.line else "", self.remedy
        return "\n".join(part for part in parts if part)


def located(error: BaseException, line: Line | None) -> BaseException:
    """Point `error` at the user's line, unless it already names one."""
    if isinstance(error, TraceError):
        error.line = error.line or line
    elif line and not any(note.startswith("  at ") for note in getattr(error, "__notes__", ())):
        error.add_note(f"  at {line}")
    return with_spelling(error, line)


def with_spelling(error: BaseException, line: Line | None) -> BaseException:
    """`error`, with NumPy's spelling if it comes of treating an array at `line` as a tensor."""
    if not (line and error.args and isinstance(message := error.args[0], str)):
        return error
    if "For PyTorch's" not in message and (advice := spelling(message, linecache.getline(*line))):
        if not isinstance(error, TraceError):
            error.args = f"{message}. {advice}", *error.args[1:]
        elif advice not in error.remedy:
            error.remedy = f"{error.remedy} {advice}".strip()
    return error


class Recompile(Exception):
    """A kernel, before any effect, asks to be traced again in the mode `args[0]`."""

    @property
    def mode(self) -> str:
        return self.args[0]


class RuntimeBroadcast(Recompile, TraceError):
    """A length of 1 was met at run time. This stays an error if the kernel may have had effects."""

    mode = "stretching"
