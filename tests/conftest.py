import os
import tempfile

import numpy as np
import pytest

# Tests, and the processes that they start, never touch the user's own kernel cache.
_cache = tempfile.TemporaryDirectory(prefix="jitgrad-tests-")
os.environ["AD_CACHE_DIR"] = _cache.name


@pytest.fixture
def rng():
    return np.random.default_rng(0)
