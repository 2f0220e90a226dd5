"""A short way to write loop IR programs by hand."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from codegen import compile_program, verify
from codegen import loopir as ir

BOOL, I64, F32, F64 = map(np.dtype, ("?", "i8", "f4", "f8"))
TESTS = ("less", "less_equal", "equal", "not_equal")


class Builder:
    """Collects a program together with example arguments for it."""

    def __init__(self):
        self.program = ir.Program([], [], [])
        self.body = self.program.body
        self.args = []

    def add(self, statement):
        self.body.append(statement)
        return getattr(statement, "result", None)

    def array(self, data, written=False, shape=None):
        pointer = ir.Var(None)
        self.program.params.append(ir.ArrayPort(data.dtype, pointer, shape or data.shape, written))
        self.args.append(data)
        return pointer

    def scalar(self, number):
        var = ir.Var(np.asarray(number).dtype)
        self.program.params.append(ir.ScalarPort(var, not isinstance(number, np.generic)))
        self.args.append(number)
        return var

    def sizes(self, numbers, dynamic):
        return tuple(self.scalar(int(n)) if dynamic else int(n) for n in numbers)

    def output(self, dtype, shape):
        self.program.results.append(None)
        return self.add(ir.Output(ir.Var(None), len(self.program.results) - 1, dtype, shape))

    def give(self, atom, python=False):
        self.program.results.append(ir.ScalarPort(atom, python))

    def let(self, operation, *args, dtype=None):
        dtype = dtype or (BOOL if operation in TESTS else getattr(args[-1], "dtype", I64))
        return self.add(ir.Let(ir.Var(dtype), operation, args))

    def load(self, dtype, pointer, strides=(), offset=0, mask=None):
        return self.add(ir.Load(ir.Var(dtype), ir.Access(dtype, pointer, strides, offset), mask))

    def store(self, pointer, value, strides=(), offset=0, mode="set"):
        access = ir.Access(getattr(value, "dtype", I64), pointer, strides, offset)
        self.add(ir.Store(access, value, mode))

    def address(self, buffer):
        return self.add(ir.Address(ir.Var(None), buffer))

    @contextmanager
    def inside(self, statement):
        self.add(statement)
        outer, self.body = self.body, statement.body
        yield statement
        self.body = outer

    @contextmanager
    def nest(self, *extents):
        with self.inside(ir.Nest(tuple(ir.Var(I64) for _ in extents), extents, [])) as nest:
            yield nest.indices

    def loop(self, count, *inits, reverse=False):
        params, results = ([ir.Var(getattr(x, "dtype", I64)) for x in inits] for _ in range(2))
        index, trips = ir.Var(I64), ir.Var(I64)
        return self.inside(
            ir.Loop(index, count, reverse, params, list(inits), [], [], np.True_, results, trips)
        )

    def parallel(self, count, *private):
        return self.inside(ir.Parallel(ir.Var(I64), count, list(private), []))

    @contextmanager
    def procedure(self, *dtypes):
        procedure = ir.Procedure([ir.Var(dtype) for dtype in dtypes], [])
        outer, self.body = self.body, procedure.body
        yield procedure
        self.body = outer

    def compile(self, host=None):
        """A function of the arguments, which by default are the examples."""
        verify(self.program)
        kernel = self.kernel = compile_program(self.program)
        return lambda *args: kernel.entry((kernel.state, host, *(args or self.args)))

    def run(self, host=None):
        return self.compile(host)()


def elementwise(operations, *arrays, dtype=None):
    """The results of some operations on equal one-dimensional arrays."""
    b = Builder()
    pointers, n = [b.array(x) for x in arrays], len(arrays[0])
    for operation in operations:
        kind = dtype or (BOOL if operation in TESTS else arrays[-1].dtype)
        out = b.output(kind, (n,))
        with b.nest(n):
            args = [b.load(x.dtype, p, (1,)) for x, p in zip(arrays, pointers)]
            b.store(out, b.let(operation, *args, dtype=kind), (1,))
    return b.run()


def raise_index_error(index, *args):
    raise IndexError(index, *args)


def in_new_process(code, **environment):
    """What `code` prints, in a fresh interpreter that can import these helpers."""
    here = Path(__file__).parent
    paths = os.pathsep.join(
        map(str, (here.parents[1], here.parent, *here.parent.glob("codegen/*/")))
    )
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": paths, **{k: str(v) for k, v in environment.items()}},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
