import numpy as np
import pytest
from helpers.compiling import compile_function
from helpers.derivatives import staged, vjp
from helpers.ir_programs import PROGRAMS

from ad.ir import evaluate


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_compiled_gradients_agree_with_the_evaluator(program, rng, monkeypatch):
    monkeypatch.setenv("AD_CANARIES", "1")
    args = [rng.normal(size=40), np.float64(0.7)]
    args += [rng.normal(size=np.shape(y)) for y in evaluate(staged(program, args), *args)]
    block = staged(vjp(program, 2), args)
    for expected, found in zip(evaluate(block, *args), compile_function(block)(*args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
