"""Which reference an entry gets, and that its generated cases fail a careless operator."""

import pytest
import torch
from torch.nn import functional

from tests.manifest.entries import read
from tileops.port.generate.reference import torch_reference
from tileops.port.generate.selection import generated_cases
from tileops.spec import references, testing

ATTENTION = """\
AnyNameFwdOp:
  ref_api: somelib.flash_attn_func
  family: attention
  signature:
    forall: {B: Dim, S: Dim, L: Dim, H: Dim, G: Dim, D: Dim, T: "DType[float32 | float16]"}
    params:
      is_causal: {type: bool, default: false}
      window_size_left: {type: int, default: -1}
      window_size_right: {type: int, default: -1}
      sm_scale: {type: float | None, default: null}
      softcap: {type: float | None, default: null}
      validate_inputs: {type: bool, default: false}
    inputs:
      q: {dtype: T, shape: "[B, S, H, D]"}
      k: {dtype: T, shape: "[B, L, G, D]"}
      v: {dtype: T, shape: "[B, L, G, D]"}
      sinks: {dtype: float32, shape: "[H]", optional: true}
    outputs:
      o: {dtype: T, shape: "[B, S, H, D]"}
    shape_rules: ["H % G == 0"]
  workloads:
    - {B: 1, S: 1, L: 64, H: 2, G: 2, D: 16, is_causal: true, dtype_cases: [{T: float16}]}
    - {B: 1, S: 1, L: 64, H: 8, G: 2, D: 16, softcap: 50.0, dtype_cases: [{T: float16}]}
    - {B: 1, S: 64, L: 64, H: 2, G: 2, D: 16, is_causal: true, dtype_cases: [{T: float16}]}
"""

ROWWISE = """\
AnyNameFwdOp:
  ref_api: {api}
  family: rows
  signature:
    forall: {{M: Dim, N: Dim, T: "DType[float16]"}}
    params: {{{params}}}
    inputs:
      x: {{dtype: T, shape: "[M, N]"}}
    outputs:
      output: {{dtype: T, shape: "[M, N]"}}
  workloads:
    - {{M: 16, N: 64, dtype_cases: [{{T: float16}}]}}
"""
NORM = ROWWISE.format(api="torch.rms_norm", params="eps: {type: float, default: 1.0e-6}")
SOFTMAX = ROWWISE.format(api="torch.softmax", params="dim: {type: int, default: -1}")


@pytest.fixture
def entry_of(tmp_path):
    return lambda text: read(tmp_path, a=text).entries["AnyNameFwdOp"]


@pytest.fixture
def failures(entry_of, generated):
    """The labels of the generated cases that an operator fails."""

    def failures(text, function):
        def op_class(**_):
            return lambda *inputs: function(*inputs, **workload.params).to(inputs[0].dtype)

        entry, failed = entry_of(text), set()
        for case in sum(generated_cases(entry), []):
            workload = generated(entry)(case)
            try:
                testing.check_against_torch(op_class, workload)
            except AssertionError:
                failed.add(case.label)
        return failed

    return failures


def test_a_formula_is_chosen_by_the_api_and_the_signature(entry_of):
    assert torch_reference(entry_of(ATTENTION)).function == "references.attention.grouped_query"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("flash_attn_func", "my_flash_attn_func", id="another-api"),
        pytest.param("validate_inputs:", "alibi:", id="unknown-parameter"),
        pytest.param("sinks:", "bias:", id="unknown-input"),
        pytest.param("      o:", "      lse:", id="another-output"),
        pytest.param("[B, L, G, D]", "[L, B, G, D]", id="another-layout"),
        pytest.param("[B, S, H, D]", "[S, H, D]", id="another-rank"),
    ],
)
def test_a_formula_is_not_chosen_for_what_it_does_not_honour(entry_of, old, new):
    assert torch_reference(entry_of(ATTENTION.replace(old, new))) is None


def test_a_fixed_call_of_torch_is_not_chosen_for_a_parameter_that_it_drops(entry_of):
    decimals = "decimals: {type: int, default: 0}"
    assert torch_reference(entry_of(ROWWISE.format(api="torch.round", params=decimals)))
    more = f"{decimals}, ties: {{type: bool, default: false}}"
    assert torch_reference(entry_of(ROWWISE.format(api="torch.round", params=more))) is None


def attention(q, k, v, sinks, validate_inputs, **options):
    return references.attention.grouped_query(
        q.float(), k.float(), v.float(), sinks=sinks, **options
    )


@pytest.mark.parametrize(
    "stuck",
    [
        {"is_causal": False},
        {"is_causal": True},
        {"window_size_left": -1},
        {"window_size_right": -1},
        {"sm_scale": None},
        {"softcap": None},
    ],
    ids=str,
)
def test_attention_that_ignores_a_parameter_fails(failures, stuck):
    assert failures(ATTENTION, lambda *inputs, **params: attention(*inputs, **params | stuck))


def test_attention_that_ignores_an_optional_input_fails(failures):
    assert not failures(ATTENTION, attention)
    assert failures(ATTENTION, lambda q, k, v, _, **params: attention(q, k, v, None, **params))


def test_attention_that_deals_heads_out_to_groups_in_turn_fails_a_smoke_case(failures):
    def wrong(q, k, v, sinks, **params):
        k, v = (x.repeat(1, 1, q.shape[2] // x.shape[2], 1) for x in (k, v))
        return attention(q, k, v, sinks, **params)

    assert "varied" in failures(ATTENTION, wrong)


def test_a_norm_must_use_the_eps_that_it_is_given(failures):
    def norm(x, eps):
        return functional.rms_norm(x.float(), x.shape[-1:], eps=eps)

    assert not failures(NORM, norm)
    assert "smoke" in failures(NORM, lambda x, eps: norm(x, 0.0))
    assert "smoke" in failures(NORM, lambda x, eps: norm(x, 2 * eps))
    assert failures(NORM, lambda x, eps: norm(x, 1e-6)) == {"varied"}


def test_a_softmax_must_take_out_the_maximum_and_follow_its_axis(failures):
    def naive(x, dim):
        return x.float().exp() / x.float().exp().sum(dim, keepdim=True)

    assert not failures(SOFTMAX, lambda x, dim: x.float().softmax(dim))
    assert "smoke" in failures(SOFTMAX, naive)
    assert failures(SOFTMAX, lambda x, dim: x.float().softmax(-1)) == {"dim-0"}


def test_a_code_may_round_either_way_only_at_a_tie():
    codes = torch.tensor([2, 3, 2, 3], dtype=torch.int8)
    assert testing.agrees(codes, torch.tensor([2.5, 2.5, 2.4, 2.4])).tolist() == [1, 1, 1, 0]
    with pytest.raises(AssertionError):
        testing.assert_close("q", codes, torch.tensor([2.5, 2.5, 2.4, 2.4]))
