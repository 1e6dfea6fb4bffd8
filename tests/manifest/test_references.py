"""The formulas, against torch's own functions, known values, and each other."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tileops.spec.references import (
    attention,
    caches,
    experts,
    linear_attention,
    norms,
    positions,
    products,
    quantisation,
    sampling,
    state_space,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_attention_in_a_window_is_torchs_with_that_mask():
    q, k, v = torch.randn(2, 3, 4, 8), torch.randn(2, 5, 2, 8), torch.randn(2, 5, 2, 8)
    seen = torch.tensor([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0], [0, 0, 0, 1, 1]]).bool()
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    expected = functional.scaled_dot_product_attention(*heads_first, seen, enable_gqa=True)
    actual = attention.grouped_query(q, k, v, is_causal=True, window_size_left=1)
    assert_close(actual, expected.transpose(1, 2))


def test_attention_over_a_written_cache_is_that_over_packed_keys():
    q, k, v = torch.randn(3, 4, 8), torch.randn(5, 2, 8), torch.randn(5, 2, 8)
    k_cache, v_cache = torch.randn(2, 4, 2, 2, 8)
    caches.write(k, v, k_cache, v_cache, torch.tensor([6, 7, 0, 2, 3]))
    shared = {"cu_seqlens_q": torch.tensor([0, 1, 3]), "is_causal": True}
    pages = {"block_table": torch.tensor([[3, 0], [1, 2]]), "cache_seqlens": torch.tensor([3, 2])}
    assert_close(
        attention.grouped_query(q, k_cache=k_cache, v_cache=v_cache, **pages, **shared),
        attention.grouped_query(q, k, v, cu_seqlens_kv=torch.tensor([0, 3, 5]), **shared),
    )


def test_attention_over_two_halves_merges_into_the_whole():
    q, k, v = torch.randn(3, 6, 2, 8)
    attend = attention.Attention(softcap=2)
    (a, a_log), (b, b_log) = attend(q, k[:2], v[:2]), attend(q, k[2:], v[2:])
    output, log = attention.merged(a, a_log.T, b, b_log.T, "e")
    assert_close((output, log.T), attend(q, k, v))


def test_a_sink_takes_its_share_and_a_query_without_keys_gives_zero():
    q, k, v = torch.zeros(2, 1, 4), torch.zeros(1, 1, 4), torch.ones(1, 1, 4)
    output, _ = attention.Attention(is_causal=True, sinks=torch.tensor([math.log(3)]))(q, k, v)
    assert_close(output[:, 0, 0], torch.tensor([0, 0.25]))
    assert attention.Attention(is_causal=True)(q, k, v)[0][:, 0, 0].tolist() == [0, 1]


def test_rope_multiplies_by_a_unit_complex_number():
    x = torch.randn(5, 4)
    turns = torch.polar(torch.ones(5, 2), torch.arange(5)[:, None] * torch.tensor([1, 0.1]))
    expected = torch.view_as_real(torch.view_as_complex(x.view(5, 2, 2)) * turns)
    assert_close(positions.rope(x, "1d", 100, "interleaved"), expected.flatten(1))
    assert_close(positions.rope(x[:, [0, 2, 1, 3]], "1d", 100), expected.mT.flatten(1))


def test_yarn_keeps_the_fastest_pair_and_slows_the_slowest_by_its_factor():
    x = torch.cat([torch.ones(2, 32), torch.zeros(2, 32)], 1)
    turned = torch.complex(*positions.yarn(x, "1d", 1e4, 16, 4096, 32, 1, 1)[1].chunk(2))
    assert turned.angle()[[0, -1]].tolist() == pytest.approx([1, 1e4 ** (-31 / 32) / 16], rel=1e-4)
    assert_close(turned.abs(), torch.full([32], 1 + 0.1 * math.log(16)))


def test_fused_norms_are_torchs_after_the_sum():
    (x, residual), (weight, bias) = torch.randn(2, 3, 8), torch.randn(2, 8)
    expected = functional.layer_norm(x + residual, [8], weight, bias, 0.3)
    assert_close(norms.add_layer_norm(x, residual, weight, bias, 0.3)[0], expected)
    expected = functional.rms_norm(x + residual, [8], weight, 0.3)
    assert_close(norms.add_rms_norm(x, residual, weight, 0.3)[0], expected)


def test_block_scales_undo_the_quantisation_of_ragged_tiles():
    a, b = torch.randn(3, 200), torch.randn(130, 200)
    (a_codes, a_scale), (b_codes, b_scale) = (
        quantisation.int8_per_block(a),
        quantisation.fp8_per_tile(b),
    )
    assert_close(a_codes[:, 128:].abs().amax(1), torch.full([3], 127.0))
    actual = products.scaled_gemm(a_codes, b_codes, a_scale, b_scale)
    assert_close(actual, a @ b.T, atol=1e-4, rtol=0)


def test_filters_keep_ties_together():
    logits = torch.tensor([[0.2, 0.5, 0.1, 0.2]]).log()

    def kept(masked):
        return masked[0].isfinite().tolist()

    assert kept(sampling.top_k_top_p(logits, top_k=torch.tensor([2]))) == [1, 1, 0, 1]
    assert kept(sampling.top_k_top_p(logits, top_p=torch.tensor([0.45]))) == [0, 1, 0, 0]
    assert kept(sampling.top_k_top_p(logits, top_p=torch.tensor([0.55]))) == [1, 1, 0, 1]
    assert kept(sampling.min_p(logits, torch.tensor([0.3]))) == [1, 1, 0, 1]


def test_routing_stays_in_the_best_group_and_weighs_without_the_bias():
    logits = torch.tensor([[0.9, 0.1, 0.5, 0.4]]).logit()
    bias = torch.tensor([0, 0, 0, 0.3])
    weights, ids = experts.route(logits, 2, "sigmoid", False, bias, num_expert_group=2)
    assert ids.tolist() == [[3, 2]] and weights[0].tolist() == pytest.approx([0.4, 0.5])


def test_the_delta_rule_recalls_the_last_value_written_under_a_key():
    k, v = functional.normalize(torch.randn(1, 6, 2, 4), dim=-1), torch.randn(1, 6, 2, 3)
    output, _ = linear_attention.sequences(k, k, v, 1, beta=torch.ones(1, 6, 2))
    assert_close(output, v)


def test_mambas_chunked_stages_compose_to_its_recurrence():
    x, (B, C) = torch.randn(2, 12, 4, 3), torch.randn(2, 2, 12, 2, 5)
    dt, A, start = torch.randn(2, 12, 4), -torch.rand(4), torch.randn(2, 4, 3, 5)
    steps, decays = state_space.chunk_decays(dt, A, 4, dt_softplus=True)
    added = state_space.chunk_states(x, B, steps, decays).flatten(3)
    entering, last = state_space.passed_states(added, decays[..., -1], start.flatten(2))
    couplings = state_space.chunk_couplings(C, B, 4)
    y = state_space.chunk_outputs(x, couplings, decays, C, entering.unflatten(3, (3, 5)), steps)
    expected = state_space.mamba2(x, dt, A, B, C, dt_softplus=True, initial_states=start)
    assert_close((y, last.view_as(start)), expected)
