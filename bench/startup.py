"""Whole-process time to a first GARCH gradient: ours with a cold and a warm cache, and JAX's."""

import importlib.util
import os
import subprocess
import sys
import tempfile

import gradients
from harness import seconds


def process_time(contestant, cache):
    env = os.environ | {"AD_CACHE_DIR": cache}
    return seconds(
        lambda: subprocess.run([sys.executable, __file__, contestant], env=env, check=True)
    )


def main():
    times = {"ad, cold": [], "ad, cached": [], "jax": []}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            for label in times:
                contestant = label.partition(",")[0]
                if importlib.util.find_spec(contestant):
                    times[label].append(process_time(contestant, cache))
    for label, taken in times.items():
        print(f"{label:12}" + (f"{min(taken):.2f} s" if taken else "not installed"))


if __name__ == "__main__":
    gradients.WORKLOADS["garch"][sys.argv[1]]()() if sys.argv[1:] else main()
