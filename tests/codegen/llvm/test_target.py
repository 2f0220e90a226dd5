import pytest
from helpers.loop_builder import in_new_process

from codegen.llvm.target import Target


@pytest.mark.parametrize(
    "triple, features, expected",
    [
        ("x86_64-linux", "+avx,+fma,+avx512f,+avx512vl", (64, 32)),
        ("x86_64-linux", "+avx,+fma,-avx512f", (32, 16)),
        ("x86_64-linux", "", (16, 16)),
        ("arm64-apple-darwin", "+neon", (16, 32)),
    ],
)
def test_registers(triple, features, expected):
    target = Target.describe(triple, features)
    assert (target.vector_bytes, target.registers) == expected


def test_a_processor_without_wide_vectors_or_masks():
    script = """
        import test_matmul, test_nest, test_operations
        for seed in range(10):
            test_matmul.test_random_products(seed)
            test_nest.test_random_nests(seed)
        for name in ("tanh", "log", "sin"):
            test_operations.test_accuracy(name, test_operations.F32)
        print("passed")
    """
    assert in_new_process(script, NUMBA_CPU_NAME="generic") == "passed"
