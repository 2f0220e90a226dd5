import numpy as np
import pytest
from helpers.compiling import compile_function
from helpers.random_programs import random_function

from ad.ir import evaluate


@pytest.mark.parametrize("seed", range(24))
def test_compiled_programs_agree_with_the_evaluator(seed, monkeypatch):
    monkeypatch.setenv("AD_CANARIES", str(seed // 3 % 2))
    block, args = random_function(seed, [3, 5, 6][seed % 3], dynamic=seed % 3 == 2)
    expected, compiled = evaluate(block, *args), compile_function(block)
    for _ in range(2):
        np.testing.assert_allclose(compiled(*args), expected, rtol=1e-7, atol=1e-9)
