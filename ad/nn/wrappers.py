"""Activations, losses and resizing as modules: each holds the options of a function."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from ad.api.arguments.parameters import is_array
from ad.nn.functional import activations, checks, ctc, losses, normalisation, resampling
from ad.nn.module import Module


class _Wrapper(Module):
    """Takes the arguments of `function` that follow its `inputs` leading ones."""

    function: ClassVar[Any]
    inputs: ClassVar[int] = 1
    #: Those that it takes besides the usual three.
    reductions: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        signature = inspect.signature(self.function)
        options = signature.replace(parameters=[*signature.parameters.values()][self.inputs :])
        given = options.bind(*args, **kwargs)
        given.apply_defaults()
        checks.check_reduction(given.arguments.get("reduction", "mean"), *self.reductions)
        given.arguments.pop("inplace", None)
        self._options = tuple(given.arguments)
        for name, value in given.arguments.items():
            if is_array(value):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        options = {name: getattr(self, name) for name in self._options}
        return self.function(*inputs, **named, **options)


class _Loss(_Wrapper):
    inputs = 2


class ReLU(_Wrapper):
    function = staticmethod(activations.relu)


class ReLU6(_Wrapper):
    function = staticmethod(activations.relu6)


class LeakyReLU(_Wrapper):
    function = staticmethod(activations.leaky_relu)


class Hardtanh(_Wrapper):
    function = staticmethod(activations.hardtanh)


class ELU(_Wrapper):
    function = staticmethod(activations.elu)


class Sigmoid(_Wrapper):
    function = staticmethod(activations.sigmoid)


class GLU(_Wrapper):
    function = staticmethod(activations.glu)


class Tanh(_Wrapper):
    function = staticmethod(activations.tanh)


class SiLU(_Wrapper):
    function = staticmethod(activations.silu)


class GELU(_Wrapper):
    function = staticmethod(activations.gelu)


class Softplus(_Wrapper):
    function = staticmethod(activations.softplus)


class LogSigmoid(_Wrapper):
    function = staticmethod(activations.logsigmoid)


class Softmax(_Wrapper):
    function = staticmethod(activations.softmax)


class LogSoftmax(_Wrapper):
    function = staticmethod(activations.log_softmax)


class MSELoss(_Loss):
    function = staticmethod(losses.mse_loss)


class L1Loss(_Loss):
    function = staticmethod(losses.l1_loss)


class HuberLoss(_Loss):
    function = staticmethod(losses.huber_loss)


class BCELoss(_Loss):
    function = staticmethod(losses.binary_cross_entropy)


class BCEWithLogitsLoss(_Loss):
    function = staticmethod(losses.binary_cross_entropy_with_logits)


class NLLLoss(_Loss):
    function = staticmethod(losses.nll_loss)


class CrossEntropyLoss(_Loss):
    function = staticmethod(losses.cross_entropy)


class CTCLoss(_Loss):
    function = staticmethod(ctc.ctc_loss)
    inputs = 4


class SmoothL1Loss(_Loss):
    function = staticmethod(losses.smooth_l1_loss)


class KLDivLoss(_Loss):
    function = staticmethod(losses.kl_div)
    reductions = ("batchmean",)


class GaussianNLLLoss(_Loss):
    function = staticmethod(losses.gaussian_nll_loss)
    inputs = 3


class PoissonNLLLoss(_Loss):
    function = staticmethod(losses.poisson_nll_loss)


class CosineSimilarity(_Wrapper):
    function = staticmethod(normalisation.cosine_similarity)
    inputs = 2


class Upsample(_Wrapper):
    function = staticmethod(resampling.interpolate)
