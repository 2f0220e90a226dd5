import pytest

from codegen.llvm import cpython


@pytest.mark.parametrize("field", ["_DATA", "_RANK", "_DESCR", "_FLAGS", "_KIND", "_ITEMSIZE"])
def test_a_field_that_has_moved_is_noticed(field, monkeypatch):
    cpython.check_layouts()
    monkeypatch.setattr(cpython, field, getattr(cpython, field) + 4)
    with pytest.raises(RuntimeError, match="lays out its objects"):
        cpython.check_layouts()
