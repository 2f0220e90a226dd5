"""What differentiation decided, recorded for `ad.explain`."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ad.ir import Loop

if TYPE_CHECKING:
    from ad.transforms.remat.segments import Segmented
    from ad.transforms.tape.footprint import Footprint


class Note(NamedTuple):
    """A loop that was differentiated: in forward mode if there is no `footprint`."""

    loop: Loop
    footprint: Footprint | None = None
    segments: Segmented | None = None


_notes: contextvars.ContextVar[list[Note] | None] = contextvars.ContextVar("notes", default=None)


@contextlib.contextmanager
def taking_notes() -> Iterator[list[Note]]:
    notes: list[Note] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def note(entry: Note) -> None:
    if (notes := _notes.get()) is not None:
        notes.append(entry)
