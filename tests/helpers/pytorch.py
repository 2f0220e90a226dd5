"""What PyTorch gives in the parity tests, recorded so that they run without it.

After adding or changing such a test, run `python tests/helpers/pytorch.py [pytest's arguments]`
with PyTorch installed. That compares whole arrays, and records a sketch of each: its shape, and two
sums with irregular weights.
"""

import functools
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parents[1] / "nn" / "data"
_RECORD = "RECORD_PYTORCH"


def _sketch(x):
    # Huge entries must not hide the rest, nor may NaNs and infinities.
    flat = np.nan_to_num(np.arcsinh(np.ravel(x).astype(float)), nan=901, posinf=802, neginf=-703)
    weights = np.cos(np.outer([0.7548, 2.3219], np.arange(1, flat.size + 1) ** 1.5))
    return [*np.shape(x), *(float(f"{total:.11g}") for total in weights @ flat)]


@functools.cache
def _table(path):
    return json.loads(path.read_text()) if path.exists() else {}


class Recording:
    """The answers for one test, in order. Each `ask` is a function of the module `torch`."""

    def __init__(self, node):
        self.path, self.name, self.count = DATA / f"{node.path.stem}.json", node.name, 0
        self.torch = __import__("torch") if os.environ.get(_RECORD) else None

    def value(self, ask):
        """An answer that JSON can hold."""
        table, self.count = _table(self.path), self.count + 1
        if self.torch:
            answer = json.loads(json.dumps(ask(self.torch)))
            table[self.name] = [*table.get(self.name, [])[: self.count - 1], answer]
        assert self.name in table, f"nothing is recorded for this test: run {__file__}"
        return table[self.name][self.count - 1]

    def file(self, path, write):
        """Make at `path` the file that `write(torch)` makes there."""

        def ask(torch):
            __import__("safetensors.torch")
            write(torch)
            return path.read_bytes().hex()

        path.write_bytes(bytes.fromhex(self.value(ask)))

    def assert_gives(self, got, ask, tolerance=1e-7):
        """`ask` gives a list of tensors or numbers, which the arrays `got` must equal."""

        def sketches(torch):
            want = [x.detach().numpy() if torch.is_tensor(x) else x for x in ask(torch)]
            for mine, theirs in zip(got, want, strict=True):
                np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance / 100)
            return list(map(_sketch, want))

        for k, (mine, theirs) in enumerate(zip(got, self.value(sketches), strict=True)):
            assert _sketch(mine) == pytest.approx(theirs, rel=1e-9, abs=tolerance), f"array {k}"

    def save(self):
        if self.torch and self.count:
            rows = sorted(_table(self.path).items())
            lines = (json.dumps(dict([row]), separators=(",", ":"))[1:-1] for row in rows)
            self.path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.environ[_RECORD] = "1"
    sys.exit(pytest.main(sys.argv[1:] or [str(DATA.parent)]))
