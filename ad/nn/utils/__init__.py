"""The helpers of `torch.nn.utils`. They may import the rest of `ad.nn`, and `ad.optim`."""

from ad.nn.utils import parametrizations, rnn
from ad.nn.utils.parametrizations import legacy_weight_norm as weight_norm
from ad.nn.utils.parametrizations import remove_weight_norm

__all__ = ["parametrizations", "remove_weight_norm", "rnn", "weight_norm"]
