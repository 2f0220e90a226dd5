"""Running IR as a kernel."""

import numpy as np

from ad.lower import lower
from ad.transforms.optimise import pipeline
from codegen import compile_program


def compile_function(block):
    """Optimise and compile a function, to be called like the evaluator."""
    block = pipeline.optimise(block)
    lowered = lower(block, [False] * len(block.params), [False] * len(block.results), {})
    compiled, dtypes = compile_program(lowered.program), [x.dtype for x in block.params]

    def call(*args):
        arrays = [np.array(x, dtype, order="C")[()] for x, dtype in zip(args, dtypes, strict=True)]
        results = compiled.entry((compiled.state, lowered.host, *arrays, *lowered.constants))
        if results is None:
            raise TypeError("the arguments do not have the function's shapes")
        return list(results)

    return call
