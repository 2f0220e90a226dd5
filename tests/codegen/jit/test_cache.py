import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.loop_builder import elementwise, in_new_process

from codegen.jit import cache, loader

#: Prints a result, and whether anything had to be compiled.
SCRIPT = """
    import sys, numpy as np
    from helpers.loop_builder import elementwise
    x = np.full(200_000, 3.0)
    print(elementwise(["hypot"], x, x + 1)[0].mean(), "numba" in sys.modules)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AD_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_racing_processes_fill_the_cache_and_damage_is_repaired(folder):
    with ThreadPoolExecutor(3) as pool:
        assert "5.0 True" in set(pool.map(in_new_process, [SCRIPT] * 3))
    entries = sorted(folder.iterdir())
    assert len(entries) == 2  # The kernel and the thread pool.
    assert in_new_process(SCRIPT) == "5.0 False"
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:500].ljust(entry.stat().st_size, b"\0"))
    assert in_new_process(SCRIPT) == "5.0 True"
    assert in_new_process(SCRIPT) == "5.0 False"
    assert in_new_process(SCRIPT, NUMBA_CPU_NAME="generic", NUMBA_OPT=2) == "5.0 True"


def test_only_whole_private_entries_under_their_own_name_are_used(folder):
    cache.save("a", b"code")
    assert cache.load("a") == b"code"
    assert folder.stat().st_mode & 0o077 == 0
    (folder / "a.kernel").rename(folder / "b.kernel")
    assert cache.load("a") is cache.load("b") is None
    cache.save("a", b"code")
    (folder / "a.kernel").chmod(0o666)
    assert cache.load("a") is None
    (folder / "b.kernel").write_bytes(b"")
    assert cache.load("b") is None


def test_an_unusable_folder_only_costs_time(folder, monkeypatch):
    folder.write_text("a file in the way")
    assert elementwise(["negative"], np.ones(977))[0].sum() == -977
    # The second time comes from memory.
    monkeypatch.setattr(loader, "_compile", None)
    assert elementwise(["negative"], np.ones(977))[0].sum() == -977


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abcde"):
        cache.save(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.load("a")
    cache.save("f0", bytes(1000))
    assert {path.stem for path in folder.iterdir()} == {"a", "e", "f0", "notes"}


def test_compiling_leaves_numbas_slow_registries_unloaded(folder):
    script = """
        import sys, numpy as np
        from helpers.loop_builder import elementwise
        for n in (1, 2, 3):
            elementwise(["negative"], np.ones(n))
        print("numba" in sys.modules, "numba.np.arraymath" in sys.modules)
    """
    assert in_new_process(script) == "True False"
