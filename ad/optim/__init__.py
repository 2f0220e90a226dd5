"""Optimisers, gradient clipping and schedules, over any container of arrays.

It may import `ad.api` and what is below that, and nothing of `ad.nn`.
"""

from ad.optim import lr_scheduler
from ad.optim.base import Optimizer
from ad.optim.gradients import accumulate, clip_grad_norm_, clip_grad_value_
from ad.optim.optimizers import SGD, Adam, AdamW, RMSprop

__all__ = [
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "SGD",
    "accumulate",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
]
