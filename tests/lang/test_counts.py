"""A server's many counts of tokens compile a few kernels."""

import torch

from tests.lang.gpu_kernels import biased_rows, scale
from tileops.lang import cache


def compilations(log):
    return sum(entry[0] == "compile" for entry in log)


def test_many_counts_compile_few_kernels(npu):
    for count in range(1, 100):
        x, bias = torch.randn(count, 64), torch.randn(64)
        assert torch.equal(biased_rows(count, 64)(x, bias), x + bias)
    assert 2 <= compilations(npu) == len([*cache.entries("tests.lang")]) <= 5


def test_a_model_s_own_sizes_keep_kernels_of_their_own(npu):
    for width in (64, 96, 128):
        x, bias = torch.randn(200, width), torch.randn(width)
        assert torch.equal(biased_rows(200, width)(x, bias), x + bias)
    texts = [path.read_text() for path, _ in cache.entries("tests.lang")]
    assert len(texts) == 3 and not any("T.symbolic" in text for text in texts)


def test_kernels_that_differ_in_a_number_never_share():
    for count, factor in ((100, 2.0), (110, 3.0), (120, 2.0), (130, 3.0)):
        x = torch.randn(count)
        assert torch.equal(scale(count, factor)(64, 4)(x), x * factor)
