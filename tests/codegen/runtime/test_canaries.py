import pytest
from helpers.loop_builder import I64, Builder

from codegen import loopir as ir


@pytest.mark.parametrize("kind", ["stack", "arena", "growing", "output"])
def test_a_write_just_outside_a_buffer_is_caught(kind, monkeypatch):
    monkeypatch.setenv("AD_CANARIES", "1")
    b, size = Builder(), 3 if kind == "stack" else 100
    buffer = ir.Buffer(None if kind == "growing" else 8 * size)
    b.add(ir.Reserve(buffer, 8 * size))
    pointer = b.output(I64, (size,)) if kind == "output" else b.address(buffer)
    offset = b.scalar(0)
    b.store(pointer, 5, offset=offset)
    b.give(b.load(I64, pointer, offset=offset))
    call = b.compile()
    for outside in (-1, size):
        with pytest.raises(RuntimeError, match="outside a buffer"):
            call(outside)
    assert call(size - 1)[-1] == 5
