"""Where dropout masks come from, and resuming them."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.numpy
from helpers import format1

import ad
from ad import nn

ONES = np.ones((6, 40))
LAYERS = {
    "dropout": lambda rng: nn.Dropout(rng=rng),
    "recurrent": lambda rng: nn.GRU(40, 8, 2, dropout=0.5, rng=rng),
}


def output(layer):
    found = layer(ONES)
    return found[0] if isinstance(found, tuple) else found


@pytest.mark.parametrize("rng", [None, 3])
@pytest.mark.parametrize("kind", LAYERS)
def test_clones_have_their_own_streams(kind, rng):
    saved = pickle.dumps(layer := LAYERS[kind](rng))
    clones = layer, copy.deepcopy(layer), copy.deepcopy(layer), *map(pickle.loads, [saved] * 2)
    assert len({ad.jit(output)(clone).tobytes() for clone in clones}) == 5


@pytest.mark.parametrize("kind", LAYERS)
def test_manual_seed_reaches_existing_layers_and_their_clones(kind):
    layer, found = LAYERS[kind](None), set()
    for run, each in ((output, layer), (ad.jit(output), layer), (output, copy.deepcopy(layer))):
        nn.manual_seed(1)
        found.add(run(each).round(5).tobytes())
    assert len(found) == 1 and output(layer).round(5).tobytes() not in found


def test_a_file_of_the_first_release_resumes_as_it_did_there(compiled, tmp_path):
    nn.load(format1.CHECKPOINT, *(run := format1.build(2)))
    nn.save(tmp_path / "again", *run)
    got, want = format1.train(*run), safetensors.numpy.load_file(format1.RESUMED)
    assert got.keys() == want.keys()
    for key in want:  # Another processor may round differently; another mask changes every digit.
        np.testing.assert_allclose(got[key], want[key], rtol=1e-6, atol=1e-7, err_msg=key)
    nn.load(tmp_path / "again", *(run := format1.build(3)))
    np.testing.assert_equal(format1.train(*run), got)

    nn.manual_seed(1)
    mask = run[0].head[1](ONES)
    nn.manual_seed(1)
    assert np.array_equal(run[0].head[1](ONES), mask)
