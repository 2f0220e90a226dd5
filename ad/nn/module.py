"""The base class of layers and models."""

from __future__ import annotations

import textwrap
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ad.api.arguments.parameters import (
    BUFFER,
    FROZEN,
    SCRATCH,
    TRAINED,
    arrays,
    attributes,
    entries,
    is_array,
    nodes,
    role_of,
)
from ad.errors import Line, with_spelling
from ad.nn.compiling import intrinsic, is_tracing
from ad.optim.state import completed, copy_state, state_of
from ad.trace.values.trees import Trainable


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


@intrinsic
def check_device(device: Any) -> None:
    if device is not None and str(device).partition(":")[0] != "cpu":
        raise ValueError(f"the only device is 'cpu', not {device!r}")


@intrinsic
def float_dtype(dtype: Any) -> np.dtype:
    """A dtype for parameters, which may be given as PyTorch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    found = np.dtype(np.float32 if dtype is None else dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(f"parameters are float32 or float64, not {found}")
    return found


def _is_device(x: Any) -> bool:
    is_name = isinstance(x, str) and x.partition(":")[0] in ("cpu", "cuda", "mps", "xpu", "meta")
    return is_name or type(x).__name__ == "device"


def Parameter(data: ArrayLike) -> np.ndarray:
    """A copy of `data` as a float array. Any such attribute of a module is a parameter."""
    made = np.array(data, order="C")
    if made.dtype.kind != "f":
        raise TypeError(f"a parameter holds floats, not {made.dtype}")
    return made


class Module(Trainable):
    """A container of parameters with a `forward` method.

    Float arrays among the attributes, and in any containers there, are parameters unless they are
    registered as buffers. Plain numbers are settings. The gradient with respect to a module is a
    module of the same class, with zeros for its buffers and frozen parameters.
    """

    training = True

    def __init__(self) -> None:
        self.training, self._roles = True, ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return self.forward(*args, **kwargs)
        try:
            return self.forward(*args, **kwargs)
        except (AttributeError, TypeError, ValueError) as error:
            *_, (frame, number) = traceback.walk_tb(error.__traceback__)
            with_spelling(error, Line(frame.f_code.co_filename, number))
            raise

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward` method")

    def _set_role(self, name: str, role: str) -> None:
        others = tuple(pair for pair in self._roles if pair[0] != name)
        self._roles = others if role == TRAINED else (*others, (name, role))

    def register_buffer(self, name: str, array: Any, persistent: bool = True) -> None:
        """Add an attribute that is not trained. It is saved if it is `persistent`."""
        if isinstance(array, (int, float, np.generic)):
            raise TypeError(f"the buffer {name!r} is a number, which is not saved: use an array")
        setattr(self, name, array)
        self._set_role(name, BUFFER if persistent else SCRATCH)

    def register_parameter(self, name: str, param: Any) -> None:
        setattr(self, name, param)
        self._set_role(name, TRAINED)

    def add_module(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"expected a Module for {name!r}, not a {type(module).__name__}")
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a module's name is a string without dots, not {name!r}")
        if hasattr(self, name) and not isinstance(getattr(self, name), Module):
            raise KeyError(f"the attribute {name!r} already exists")
        setattr(self, name, module)

    @intrinsic
    def named_children(self) -> tuple[tuple[str, Module], ...]:
        return tuple((name, x) for name, x in attributes(self) if isinstance(x, Module))

    def children(self) -> tuple[Module, ...]:
        return tuple(child for _, child in self.named_children())

    @intrinsic
    def named_modules(self) -> tuple[tuple[str, Module], ...]:
        found: dict[int, tuple[str, Module]] = {}
        for name, x, _ in entries(self):
            if isinstance(x, Module):
                found.setdefault(id(x), (name, x))
        return tuple(found.values())

    def modules(self) -> tuple[Module, ...]:
        return tuple(module for _, module in self.named_modules())

    def named_parameters(self) -> tuple[tuple[str, np.ndarray], ...]:
        return arrays(self, TRAINED, FROZEN, once=True)

    def parameters(self) -> tuple[np.ndarray, ...]:
        return tuple(array for _, array in self.named_parameters())

    def named_buffers(self) -> tuple[tuple[str, np.ndarray], ...]:
        return arrays(self, BUFFER, SCRATCH, once=True)

    def buffers(self) -> tuple[np.ndarray, ...]:
        return tuple(array for _, array in self.named_buffers())

    def state_dict(self) -> dict[str, np.ndarray]:
        """The parameters and buffers themselves, not copies, under PyTorch's keys."""
        return state_of(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Copy arrays or CPU tensors in. If any does not fit, nothing changes."""
        state_dict = completed(mine := self.state_dict(), state_dict)
        copy_state(mine, state_dict, strict)
        missing = [key for key in mine if key not in state_dict]
        return IncompatibleKeys(missing, [key for key in state_dict if key not in mine])

    def train(self, mode: bool = True) -> Self:
        self.training = bool(mode)
        for child in self._nearest():
            child.train(mode)
        return self

    @intrinsic
    def _nearest(self) -> tuple[Module, ...]:
        """The children, and the modules that this one holds in plain containers."""
        found: dict[str, Module] = {}
        for name, module in self.named_modules()[1:]:
            if not any(name.startswith(parent + ".") for parent in found):
                found[name] = module
        return tuple(found.values())

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True, *names: str) -> Self:
        """Freeze or thaw every parameter, or only those with these dotted names."""
        parameters = dict(arrays(self, TRAINED, FROZEN))
        if unknown := [name for name in names if name not in parameters]:
            raise KeyError(f"there is no parameter {unknown[0]!r}")
        chosen, found = {id(parameters[name]) for name in names or parameters}, []
        for module in self.modules():
            for key, x in attributes(module):
                held = _own_arrays(x) if role_of(module, key) in (TRAINED, FROZEN) else set()
                if held & chosen and held - chosen:
                    raise ValueError(f"the arrays in {key!r} can only be frozen or thawed together")
                if held & chosen:
                    found.append((module, key))
        for module, key in found:
            module._set_role(key, TRAINED if requires_grad else FROZEN)
        return self

    def apply(self, function: Any) -> Self:
        """Call `function` on every module, children before their parents."""
        for child in self._nearest():
            child.apply(function)
        function(self)
        return self

    def to(
        self, *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False
    ) -> Self:
        """Replace the float arrays with ones of another dtype. Do so before making an optimiser.

        A device may be given too, if it is the CPU.
        """
        for x in args:
            device, dtype = (x, dtype) if _is_device(x) else (device, x)
        check_device(device)
        if dtype is None:
            return self
        dtype = float_dtype(dtype)
        made: dict[int, tuple[Any, Any]] = {}  # Keeping the old array keeps its id its own.

        def convert(x: Any) -> Any:
            if is_array(x) and x.dtype.kind == "f":
                return made.setdefault(id(x), (x, x.astype(dtype, copy=False)))[1]
            if isinstance(x, tuple):
                return tuple.__new__(type(x), map(convert, x))
            return x

        for node in list(nodes(self)):
            if isinstance(holder := node.value, list):
                holder[:] = map(convert, holder)
            elif node.keys and not isinstance(holder, tuple):
                items = holder if isinstance(holder, dict) else vars(holder)
                items.update({key: convert(x) for key, x in items.items()})
        return self

    def cpu(self) -> Self:
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing: each gradient is a new object."""

    def float(self) -> Self:
        return self.to(np.float32)

    def double(self) -> Self:
        return self.to(np.float64)

    def __repr__(self) -> str:
        settings = [
            f"{key}={x!r}"
            for key, x in attributes(self)
            if isinstance(x, (int, float, str, tuple)) and key != "training" and key[0] != "_"
        ]
        children = "".join(f"\n({name}): {child!r}" for name, child in self.named_children())
        inside = ", ".join(settings) + textwrap.indent(children, "  ") + "\n" * bool(children)
        return f"{type(self).__name__}({inside})"


@intrinsic
def _own_arrays(attribute: Any) -> set[int]:
    """The ids of the float arrays in an attribute, other than those of modules in it."""
    modules = [x for _, x, _ in entries(attribute) if isinstance(x, Module)]
    inner = {id(x) for _, x in arrays(modules, TRAINED)}
    return {id(x) for _, x in arrays(attribute, TRAINED)} - inner
