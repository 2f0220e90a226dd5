"""Optimisers, gradient clipping and schedules, over any container of arrays."""

from ad.optim import lr_scheduler
from ad.optim.base import Optimizer
from ad.optim.clipping import clip_grad_norm_, clip_grad_value_
from ad.optim.optimizers import SGD, Adam, AdamW, RMSprop

__all__ = [
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "SGD",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
]
