"""How compile time grows: each program at one size, and at ten times that size.

Every compilation has a process of its own, one thread and an empty kernel cache. The run fails if
ten times the program costs more than twelve times the time.
"""

from __future__ import annotations

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ad
from ad import nn

MOST_GROWTH = 12
ROUNDS = 3  # The best time counts, since other work on the machine only ever adds to it.


def written(body):
    path = Path(os.environ["AD_CACHE_DIR"], "program.py")
    path.write_text("import numpy as np\n" + body)
    return runpy.run_path(str(path))["f"]


def lines(n):
    steps = "".join(f"    y = np.cos(y + {k / n}) * x - y / {k + 2}\n" for k in range(n))
    return ad.grad(written(f"def f(x):\n    y = x\n{steps}    return y @ y\n")), np.ones(30)


def calls(n):
    helper = (
        "def step(y, x):\n    w = np.exp(y - y.max())\n    return np.sin(y) + x * (w / w.sum())\n"
    )
    steps = "    y = step(y, x)\n" * n
    return ad.grad(written(f"{helper}def f(x):\n    y = x\n{steps}    return y @ y\n")), np.ones(30)


def branches(n):
    step = (
        "    if y > x[{0}]:\n        y = y * x[{0}] - {1}\n    else:\n        y = y + np.sin(y)\n"
    )
    steps = "".join(step.format(k % 10, k / n) for k in range(n))
    return ad.grad(written(f"def f(x):\n    y = x[0]\n{steps}    return y\n")), np.ones(10)


def returns(n):
    step = "    y = np.sin(y) + x[{0}]\n    if y > {1}:\n        return y * y\n"
    steps = "".join(step.format(k % 10, 3 + k) for k in range(n))
    return ad.grad(written(f"def f(x):\n    y = x[0]\n{steps}    return y\n")), np.ones(10)


def layers(n):
    blocks = [(nn.Linear(24, 24), nn.LayerNorm(24), nn.Tanh()) for _ in range(n)]
    model, x = nn.Sequential(*sum(blocks, ())), np.ones((8, 24), "f4")
    optimiser = ad.optim.Adam(model)
    return (ad.jit(lambda: optimiser.step(ad.grad(lambda m: (m(x) ** 2).mean())(model))),)


def parameters(n):
    """The Hessian of a recurrence with `n` coefficients."""
    series = np.random.default_rng(0).normal(size=200)

    def misfit(p):
        level, total = 0.0, 0.0
        for t in range(len(p), len(series)):
            level = np.tanh(level * p[0] + p @ series[t - len(p) : t])
            total += (series[t] - level) ** 2
        return total

    return ad.hessian(misfit), np.full(n, 0.1)


def records(n):
    rng = np.random.default_rng(0)
    names = {f"node {k}": k for k in range(20)}
    links = [
        {
            "ends": tuple(map(str, rng.choice(list(names), rng.integers(2, 5)))),
            "weight": rng.random(),
        }
        for _ in range(n)
    ]

    def energy(x):
        return sum(link["weight"] * sum(x[names[e]] for e in link["ends"]) ** 2 for link in links)

    return ad.hessian(energy), np.ones(20)


PROGRAMS = {lines: 60, calls: 30, branches: 30, returns: 30, layers: 4, parameters: 4, records: 50}


def compile_time(program, size):
    ad.grad(lambda x: np.cos(x).sum())(np.ones(9))  # Loading the compiler is a fixed cost.
    compiled, *args = program(size)
    start = time.perf_counter()
    compiled(*args)
    return time.perf_counter() - start


def in_fresh_process(name, size):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"AD_CACHE_DIR": cache, "AD_NUM_THREADS": "1"}
        command = [sys.executable, __file__, name, "--size", str(size)]
        return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    by_name = {program.__name__: program for program in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(by_name), help=", ".join(by_name))
    parser.add_argument("--size", type=int, help="only print the seconds at this size")
    options = parser.parse_args()
    if options.size:
        return print(compile_time(by_name[options.names[0]], options.size))
    worst = 0
    print("| Program | Size | Seconds | At ten times the size | Growth |\n|---|--:|--:|--:|--:|")
    for name in options.names:
        size = PROGRAMS[by_name[name]]
        rounds = [[in_fresh_process(name, n) for n in (size, 10 * size)] for _ in range(ROUNDS)]
        small, large = map(min, zip(*rounds))
        print(f"| {name} | {size} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
        worst = max(worst, large / small)
    return worst > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
