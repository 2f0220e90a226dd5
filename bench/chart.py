"""Draw the figures that `run.py --save FILE` wrote: python bench/chart.py FILE PICTURE."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = {"jax": ("JAX", "o"), "torch": ("PyTorch", "s"), "autograd": ("NumPy tape", "^")}


def draw(figures, picture):
    _, axes = plt.subplots(figsize=(7, 1.2 + 0.28 * len(figures)), layout="constrained")
    for peer, (label, marker) in PEERS.items():
        raced = [(k, rows) for k, rows in enumerate(figures.values()) if peer in rows]
        ratios = [rows[peer]["steady"] / rows["ad"]["steady"] for _, rows in raced]
        axes.plot(ratios, [k for k, _ in raced], marker, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="time relative to jitgrad (right of the line: jitgrad is faster)")
    axes.set_yticks(range(len(figures)), list(figures))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    plt.savefig(picture, dpi=110)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
