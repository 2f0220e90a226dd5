"""The comparison that most tests rest on."""

from types import SimpleNamespace

import numpy as np
import pytest

from helpers.support import assert_same


@pytest.mark.parametrize(
    "got, want",
    [
        ({"a": 1.0, "b": 2.0}, (1.0, 2.0)),
        ({"x": 1.0}, {"y": 1.0}),
        ([[1.0], [2.0, 3.0]], [[1.0, 2.0], [3.0]]),
        ([1.0], (1.0,)),
        (np.float64(1), 1.0),
        (np.array(1.0), np.float64(1)),
        (np.ones(2, "f4"), np.ones(2)),
        (np.ones((1, 2)), np.ones(2)),
        (2**62 + 1, 2**62),
        (SimpleNamespace(a=1.0), SimpleNamespace(a=2.0)),
    ],
)
def test_assert_same_tells_apart(got, want):
    assert_same(want, want)
    with pytest.raises(AssertionError):
        assert_same(got, want)
