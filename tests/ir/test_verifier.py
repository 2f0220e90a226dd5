"""The verifier names each kind of fault in a block that was valid until it was damaged."""

import pytest

from ad.ir import FLOAT, INT, Block, Step, Type, building, constant, loop, parameter, verify
from ad.ir.verifier import InvalidIR
from ad.ops.effects import host, ordered_host
from ad.ops.elementwise import sin
from ad.transforms.optimise import pipeline


@pytest.fixture
def block():
    with building(Block()) as block:
        x, n = parameter(Type(FLOAT)), parameter(Type(INT))
        host(print, [x], [], ordered_host)
        block.results = loop(n, [x], lambda i, h: Step([sin(h)])).finals
        host(repr, [x], [], ordered_host)
    return verify(block)


def leak(block, inner):
    block.results = [inner.result]


def retype(block, inner):
    block.ops[1].body.results[1] = constant(1)


def misplace(block, inner):
    inner.result.block = block


def repeat(block, inner):
    block.ops[1].body.ops.append(inner)


@pytest.mark.parametrize(
    "damage, reason",
    [
        (leak, "a result is out of scope"),
        (retype, "a carry changes type"),
        (misplace, "names another block"),
        (repeat, "defined twice"),
    ],
)
def test_damage_is_found(block, damage, reason):
    damage(block, block.ops[1].body.ops[0])
    with pytest.raises(InvalidIR, match=reason):
        verify(block)


def test_an_effect_must_not_be_speculatable(block, monkeypatch):
    monkeypatch.setattr(ordered_host, "speculatable", True)
    with pytest.raises(InvalidIR, match="an op with an effect"):
        verify(block)


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 0, 1, 2)])
def test_a_pass_must_not_reorder_or_repeat_effects(block, order, monkeypatch):
    def shuffle(block):
        block.ops = [block.ops[k] for k in order]
        return block

    monkeypatch.setenv("AD_VERIFY", "1")
    with pytest.raises(InvalidIR, match="after shuffle: an effect is new or out of order"):
        pipeline.run([shuffle], block)
