"""Compiled functions among threads, signals, pickles, forks and other libraries."""

import gc
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.support import assert_same

import ad

#: A function that only works if its source is known, with a helper and a class, and its gradient.
MODEL = """
import math
import numpy as np
import ad

class Kink:
    def __call__(self, v):
        return v * v if v > 0 else math.sin(v)

kink = Kink()

def loss(x):
    return sum(kink(v) for v in x)

@ad.grad
def slope(x):
    return loss(x)

x = np.linspace(-1, 1, 50)
want = np.where(x > 0, 2 * x, np.cos(x))
"""
#: Large enough to be shared among threads.
WIDE = """
@ad.jit
def wide(x):
    return np.tanh(x).sum()

big = np.linspace(0, 1, 400_000)
"""

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    """What a script prints in a fresh interpreter."""

    def run(*parts, **environment):
        (tmp_path / "script.py").write_text("\n".join(map(textwrap.dedent, parts)))
        env = os.environ | {"PYTHONPATH": str(Path(ad.__file__).parents[1])} | environment
        command = [sys.executable, "-B", "script.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def smoothed(x, skip):
    level, levels = x[skip], []
    for v in x:
        if v > 0:
            level = 0.9 * level + 0.1 * v
            levels.append(level)
    return np.sum(np.array(levels) ** 2)


def test_eight_threads_compile_once_and_keep_their_results_apart(rng):
    compiled, reference = ad.value_and_grad(smoothed), ad.value_and_grad(smoothed)
    series, barrier = rng.normal(size=(8, 3000)), threading.Barrier(8)

    def work(x):
        barrier.wait()
        return [compiled(x, 0) for _ in range(100)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, series))
    assert compiled.compilations == 1
    for x, mine in zip(series, results):
        assert_same(mine, [(smoothed(x, 0), reference(x, 0)[1])] * 100)


def test_threads_compile_different_functions_at_once():
    def nested(x, depth):
        return nested(x, depth - 1) + 1 if depth else x

    def work(k):
        return ad.jit((lambda x: nested(x, 150)) if k % 2 else (lambda x: nested(x, 1)))(1.0)

    limit = sys.getrecursionlimit()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [2.0, 151.0] * 4
    assert sys.getrecursionlimit() == limit


@ad.jit
def orbit(x, goal):
    """Endless unless `goal` is positive."""
    while x > goal or x < -goal:
        x = np.cos(x) + 2
        goal = goal * 1.0001
    return x


def test_other_threads_run_during_a_call_and_ctrl_c_ends_it():
    # Only a Python thread sends the signal, so if the call kept the GIL it would never end.
    script = """
        import _thread, signal, threading, time
        from test_processes import orbit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        before = orbit(3.0, 0.5)
        signal.alarm(60)
        threading.Timer(0.2, _thread.interrupt_main).start()
        try:
            orbit(3.0, 0.0)
        except KeyboardInterrupt:
            print(orbit(3.0, 0.5) == before)
    """
    assert _beside_the_tests(script).communicate()[0] == "True\n"


def _beside_the_tests(script):
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "tests", Path(__file__).parent)))
    command = [sys.executable, "-c", textwrap.dedent(script)]
    env = os.environ | {"PYTHONPATH": paths}
    return subprocess.Popen(command, cwd=ROOT, env=env, stdout=-1, text=True)


def test_a_real_interrupt_ends_an_endless_gradient():
    script = """
        import signal, ad
        from test_processes import orbit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(120)
        slope = ad.grad(lambda x, goal: orbit(x, goal), memory="1MB")
        before = slope(3.0, 0.5)
        try:
            print("running", flush=True)
            slope(3.0, 0.0)
        except KeyboardInterrupt:
            print(slope(3.0, 0.5) == before)
    """
    child = _beside_the_tests(script)
    assert child.stdout.readline() == "running\n"
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.5)
    child.send_signal(signal.SIGINT)
    assert child.communicate()[0] == "True\n"


def test_an_interrupt_inside_llvm_is_not_lost(run, tmp_path):
    script = """
        import signal
        from numba.core.codegen import JITCodeLibrary as Library
        signal.signal(signal.SIGINT, signal.default_int_handler)
        hook, pending = Library._object_compiled_hook, [signal.SIGINT]
        def interrupted(*args):
            while pending:
                signal.raise_signal(pending.pop())
            hook(*args)
        Library._object_compiled_hook = staticmethod(interrupted)
        try:
            slope(x)
        except KeyboardInterrupt:
            print(np.allclose(slope(x), want))
    """
    assert run(MODEL, script, AD_CACHE_DIR=str(tmp_path / "cold")) == "True"


@ad.value_and_grad
def checked(x, k):
    if x[0] < 0:
        raise ValueError(f"{x[0]} is negative")
    return np.sum(x[x > 1] ** 2) * x[k]


@pytest.mark.parametrize(
    "first, k, calls", [(1, 2, 1_000_000), (1, 9, 100_000), (-1, 2, 100_000)], ids=str
)
def test_calls_do_not_grow_memory(first, k, calls):
    x, failures = np.array([first, 2.0, 3.0]), 0

    def usage_after(count):
        nonlocal failures
        for _ in range(count):
            try:
                checked(x, k)
            except (IndexError, ValueError):
                failures += 1
        gc.collect()
        return np.array([psutil.Process().memory_info().rss, sys.getallocatedblocks()])

    before, references = usage_after(1000), sys.getrefcount(x)
    assert np.all(usage_after(calls) - before < [2**20, 1000])
    assert sys.getrefcount(x) == references
    assert failures == (0 if (first, k) == (1, 2) else calls + 1000)


def test_pickles_of_importable_functions(run, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    script = """
        import copy, pickle
        from model import *
        assert pickle.loads(pickle.dumps(slope)) is slope
        packed = pickle.dumps(ad.jit(ad.grad(loss, memory="1MB")))
        assert np.allclose(pickle.loads(packed)(x), want)
        assert np.allclose(copy.deepcopy({"f": ad.grad(loss)})["f"](x), want)
        packed = pickle.dumps(ad.grad(loss))
        first, second = pickle.loads(packed), pickle.loads(packed)
        first(x), second(x)
        print(first.versions == second.versions, len(packed) < 500)
    """
    assert run(script) == "True True"


def test_plain_pickle_refuses_a_lambda_as_it_always_does():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(ad.grad(lambda x: x))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools(run, method):
    script = f"""
        if __name__ == "__main__":
            import multiprocessing
            total, _ = wide(big), slope(x)
            multiprocessing.set_start_method("{method}")
            with multiprocessing.Pool(2) as pool:
                assert pool.map(wide, [big] * 4) == [total] * 4
                assert np.allclose(pool.map(slope, [x] * 4), want)
                assert np.allclose(pool.map(ad.grad(loss), [x] * 4), want)
            assert wide(big) == total
    """
    run(MODEL, WIDE, script)


def test_a_fork_while_another_thread_compiles(run, tmp_path):
    script = """
        import os, signal, threading
        signal.alarm(200)
        thread = threading.Thread(target=slope, args=(x,))
        thread.start()
        while thread.is_alive() and not slope.history.seen:
            pass
        if not os.fork():
            signal.alarm(100)
            os._exit(0 if np.allclose(slope(x), want) and wide(big) > 0 else 1)
        print(os.wait()[1])
    """
    assert run(MODEL, WIDE, script, AD_CACHE_DIR=str(tmp_path / "cold")) == "0"


@pytest.mark.parametrize("imports", ["{}, ad", "ad, {}"])
def test_forks_and_prange_beside_another_openmp(run, imports):
    """That of PyTorch if it is installed, and otherwise that of scikit-learn."""
    script = """
        import multiprocessing
        for _ in range(2):
            if "torch" in globals():
                torch.tanh(torch.from_numpy(big))
            else:
                sklearn.cluster.KMeans(2, max_iter=1).fit(big.reshape(-1, 1)[:5000])
            assert np.isclose(np.tanh(big).sum(), wide(big))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(wide, [big] * 4) == [wide(big)] * 4

        import numba
        @numba.njit(parallel=True)
        def together(big):
            totals = np.empty(8)
            for k in numba.prange(8):
                totals[k] = wide(big)
            return totals
        assert np.allclose(together(big), wide(big))
    """
    library = "torch" if importlib.util.find_spec("torch") else "sklearn.cluster"
    run(f"import {imports.format(library)}", MODEL, WIDE, script)


def test_notebook_cells_compile_here_and_in_joblibs_workers(run):
    cells = [
        MODEL,
        "secret = 'in another cell'",
        "assert np.allclose(slope(x), want)",
        "%time y = slope(x)\ndef loss(x):\n    return 3 * x[0] if x[0] > 0 else 5 * x[0]",
        "assert slope(x)[0] == 5",
        "def loss(x):\n    return 2 * sum(map(kink, x))",
        "import cloudpickle\nassert secret.encode() not in cloudpickle.dumps(slope)",
        "from joblib import Parallel, delayed",
        "assert np.allclose(Parallel(2)(delayed(slope)(x) for _ in range(4)), 2 * want)",
    ]
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in {cells!r}:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    run(script, IPYTHONDIR="profile")


def test_a_scripts_function_is_differentiated_inside_a_joblib_task(run):
    script = """
        from joblib import Parallel, cpu_count, delayed
        def task(x):
            from codegen.runtime.thread_pool import thread_count
            return ad.grad(loss)(x), thread_count()
        for got, threads in Parallel(2)(delayed(task)(x) for _ in range(2)):
            assert np.allclose(got, want) and threads <= max(1, cpu_count() // 2)
    """
    run(MODEL, script)


def test_a_pickled_script_function_outlives_its_file(run):
    run(MODEL, "import cloudpickle", "open('f', 'wb').write(cloudpickle.dumps((slope, x, want)))")
    script = """
        import pickle, numpy as np
        slope, x, want = pickle.load(open('f', 'rb'))
        assert np.allclose(slope(x), want)
    """
    run(script)  # This takes the first script's name.


def test_an_edited_helper_is_never_served_from_the_cache(run, tmp_path):
    script = """
        import ad, helper
        print(ad.grad(lambda x: helper.scaled(x) * x)(2.0))
    """
    for factor in (3, 4, 3):
        (tmp_path / "helper.py").write_text(f"def scaled(x):\n    return {factor} * x\n")
        assert float(run(script)) == 4 * factor


def test_a_reloaded_helper_is_seen_by_a_running_process(run, tmp_path):
    (tmp_path / "helper.py").write_text("def scaled(x):\n    return 3 * x if x > 0 else x\n")
    script = """
        import ad, helper, importlib
        from pathlib import Path
        slope = ad.grad(lambda x: helper.scaled(x) * x)
        print(slope(2.0))
        Path("helper.py").write_text("def scaled(x):\\n    return 40 * x if x > 0 else x\\n")
        print(slope(2.0))
        importlib.reload(helper)
        print(slope(2.0))
    """
    assert run(script).split() == ["12.0", "12.0", "160.0"]
