"""NumPy's spelling of what a failing line writes as PyTorch does."""

from __future__ import annotations

import re

_NOT_NEEDED = "the array itself"
_METHODS = {
    "view": "`x.reshape(...)`",
    "size": "`x.shape[k]`, or `x.shape`",
    "dim": "`x.ndim`",
    "numel": "`x.size`",
    "unsqueeze": "`np.expand_dims(x, axis)`, or `x[:, None]`",
    "permute": "`x.transpose(...)`",
    "transpose": "`x.swapaxes(a, b)`",
    "t": "`x.T`",
    "flatten": "`x.reshape(len(x), -1)`, or `nn.Flatten`",
    "view_as": "`x.reshape(y.shape)`",
    "expand": "`np.broadcast_to(x, shape)`",
    "expand_as": "`np.broadcast_to(x, y.shape)`",
    "repeat": "`np.tile(x, counts)`",
    "repeat_interleave": "`np.repeat(x, count, axis)`",
    "chunk": "`np.split(x, count, axis)`",
    "split": "`np.split(x, boundaries, axis)`",
    "unbind": "`np.unstack(x, axis=axis)`",
    "gather": "`np.take_along_axis(x, index, axis)`",
    "masked_fill": "`np.where(mask, value, x)`",
    "clamp": "`np.clip(x, low, high)`",
    "pow": "`x ** y`",
    "detach": "`ad.stop_gradient(x)`",
    "clone": "`x.copy()`",
    "backward": "`ad.grad(loss)(model, ...)`",
    "float": "`x.astype(np.float32)`",
    "double": "`x.astype(np.float64)`",
    "long": "`x.astype(np.int64)`",
    "bool": "`x.astype(bool)`",
    "type_as": "`x.astype(y.dtype)`",
    "to": "`x.astype(dtype)`",
    "new_zeros": "`np.zeros(shape, x.dtype)`",
    "zero_": "`x[...] = 0`",
    "fill_": "`x[...] = value`",
    "copy_": "`x[...] = y`",
}
_METHODS |= dict.fromkeys(("mm", "bmm", "matmul"), "`x @ y`")
_METHODS |= dict.fromkeys(("contiguous", "cpu", "cuda", "numpy", "requires_grad_"), _NOT_NEEDED)
_METHODS |= {name: f"`np.{name}(x)`" for name in "abs exp log sqrt sin cos tanh square".split()}
_METHODS |= {name: f"`F.{name}(x, ...)`" for name in "relu sigmoid softmax log_softmax".split()}
#: An array has these attributes too, so what shows the mistake is this in the error's message.
_SYMPTOMS = {
    "view": "view|data ?type|dtype|ndarray",
    "size": "not callable",
    "transpose": "axes",
    "flatten": "order|flatten",
    "repeat": "axis|repeat",
}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "dims": "axes", "unbiased": "ddof"}


def spelling(message: str, line: str) -> str | None:
    """Advice for an error with this `message` at a `line` of source, if there is any."""
    for theirs, ours in _KEYWORDS.items():
        if re.search(rf"\b{theirs} ?=", line) and re.search(f"['`]{theirs}[='`]", message):
            return f"For PyTorch's `{theirs}=`, NumPy has `{ours}=`."
    missing = re.search(
        r"'(?:numpy\.)?(?:ndarray|float\d*)' object has no attribute '(\w+)'", message
    )
    for name, ours in _METHODS.items():
        if name in _SYMPTOMS:
            is_at_fault = re.search(rf"(?<!np)\.{name}\(", line) and re.search(
                _SYMPTOMS[name], message
            )
        else:
            is_at_fault = missing if missing and missing[1] == name else None
        if is_at_fault:
            return f"For PyTorch's `x.{name}(...)`, use {ours}."
    return None
