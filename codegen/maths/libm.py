"""Calls to the C library's mathematics, lane by lane for vectors."""

from __future__ import annotations

from codegen.llvm.registers import Value

_SAME = "fmod nextafter cbrt hypot exp expm1 log log1p tanh sin cos tan sinh cosh erf erfc"
_INVERSES = "sin cos tan tan2 sinh cosh tanh"

#: The C name of each operation.
FUNCTIONS = {
    "power": "pow",
    "gammaln": "lgamma",
    **{name: name for name in _SAME.split()},
    **{f"arc{name}": f"a{name}" for name in _INVERSES.split()},
}


def call(name: str, *args: Value) -> Value:
    """Apply the C function for operation `name` to operands of one type."""
    e, dtype, lanes = args[0].e, args[0].dtype, args[0].lanes
    assert dtype.kind == "f", f"{name} is not defined for {dtype}"
    if lanes == 1:
        symbol = FUNCTIONS[name] + "f" * (dtype.itemsize == 4)
        # Claiming that errno is untouched lets LLVM hoist, merge and drop these calls.
        e.declare_pure(symbol, args)
        return e.call(symbol, dtype, *args)

    def each_lane(*vectors: Value) -> Value:
        slots = [e.stack(dtype, lanes) for _ in vectors]
        for slot, vector in zip(slots, vectors):
            slot.store(vector)
        with e.loop(lanes) as k:
            slots[0][k] = call(name, *(slot[k] for slot in slots))
        return slots[0].load(lanes)

    return e.helper(each_lane, *args, key=name)
