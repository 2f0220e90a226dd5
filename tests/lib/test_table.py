"""Every line of `cases/` against NumPy, and every NumPy stand-in against the table."""

import re

import pytest
from library_cases import check_case, read_cases

from ad.trace.registry import IMPLEMENTATIONS

CASES = read_cases()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_numpy(case):
    check_case(case)


def spelling(name):
    """How a case that uses this entry of the registry is recognised."""
    if name.startswith(("ndarray", "numpy:ufunc.")):
        return r"(?<!np)\." + re.split(r"[.@]", name)[-1] + r"\b"
    return r"np\." + re.escape(name[len("numpy.") :].removesuffix(".__getitem__")) + r"\b"


def test_every_numpy_entry_has_a_case():
    table = "\n".join(case.text for case in CASES if case.note != "raises")
    names = [name for name in IMPLEMENTATIONS if name.startswith(("numpy", "ndarray"))]
    assert [name for name in names if not re.search(spelling(name), table)] == []
