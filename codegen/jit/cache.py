"""Machine code kept on disk between processes.

An entry is one file, named by a hash of everything that the code depends on and prefixed with a
checksum. Any trouble with the folder or an entry is a miss, which costs only a compilation.
"""

from __future__ import annotations

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from codegen import config

#: The folder is trimmed, least recently used first, when it holds more than this.
MAX_BYTES = 256 << 20
_SUFFIX = ".kernel"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are executed, so one that another user could have written is not to be trusted."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def load(key: str) -> bytes | None:
    path = config.cache_folder() / (key + _SUFFIX)
    with suppress(OSError), path.open("rb") as file:
        checksum, code = file.read(hashlib.sha256().digest_size), file.read()
        if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, code):
            with suppress(OSError):
                os.utime(path)
            return code
    return None


def save(key: str, code: bytes) -> None:
    """Readers see the whole entry or none, however many processes write it at once."""
    import tempfile

    with suppress(OSError):
        place = config.cache_folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A file abandoned by a killed process has the suffix too, so it is trimmed in time.
        handle, temporary = tempfile.mkstemp(_SUFFIX, "partial", place)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(temporary, place / (key + _SUFFIX))
        except OSError:
            os.unlink(temporary)
        # Listing a full folder is slow, so only about one new entry in sixteen does it.
        if key.endswith("0"):
            trim(place)


def trim(place: Path) -> None:
    entries = []
    for path in place.glob("*" + _SUFFIX):
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    kept = 0
    for _, size, path in sorted(entries, reverse=True):
        kept += size
        if kept > MAX_BYTES:
            with suppress(OSError):
                path.unlink()
