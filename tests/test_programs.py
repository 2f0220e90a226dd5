"""Whole programs from other fields, as their authors would write them, compiled unmodified."""

import runpy
from pathlib import Path

import pytest
from helpers.support import check_gradient, check_value

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_value_and_gradient(path, rng):
    program = runpy.run_path(str(path))
    args = program["inputs"](rng)
    check_value(program["loss"], *args)
    check_gradient(program["loss"], *args, compile=True, rtol=1e-5)
