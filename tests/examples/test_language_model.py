"""The example, on a tiny Llama with random weights."""

import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

from tileops import hivm

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model"
WHEEL = os.environ.get("TILEOPS_RELEASE_WHEEL")
LAYERS = 2
WORDS = [f"w{number}" for number in range(200)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    import tokenizers

    folder = tmp_path_factory.mktemp("tiny model")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=64,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0},
        rms_norm_eps=1e-3,
        initializer_range=0.1,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.bfloat16().save_pretrained(folder)
    words = tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, WORDS[0])
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


@pytest.mark.skipif(not WHEEL, reason="set TILEOPS_RELEASE_WHEEL to the wheel of tileops 0.1.0")
def test_a_model_on_lowered_kernels_agrees_with_transformers(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "cache"))
    # The first spans two steps, and is answered while the second is still being read.
    prompts = " ".join(WORDS[5:25]), " ".join(WORDS[100:115])
    options = ["--model", tiny, "--tokens", "3", "--gpu-repo-root", WHEEL, "--compare"]
    options += ["--judge"] if hivm.installation() else []
    ran = subprocess.run(
        [sys.executable, EXAMPLE, *prompts, *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "3 + 3 new tokens" in ran.stdout
    assert "Every ratio is at most 2." in ran.stdout
    assert ("accepted" in ran.stdout) == bool(hivm.installation())

    launches = Counter()
    for count, kernels, name in re.findall(r"(\d+)  (\w+) on sim  (\w+)", ran.stdout):
        assert kernels == "lowered"
        launches[re.search("norm|gemm|rope|gqa|gated", name)[0]] += int(count)
    steps = 5
    calls = {"norm": 2 * LAYERS + 1, "gemm": 4 * LAYERS + 1}
    calls |= dict.fromkeys(("rope", "gqa", "gated"), LAYERS)
    assert all(launches[kind] >= steps * count for kind, count in calls.items()), launches


@pytest.fixture
def example(monkeypatch):
    """The globals of its command, in this process."""
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    return runpy.run_path(EXAMPLE / "__main__.py")


@pytest.mark.parametrize(("fault", "passes"), [(0, True), (0.2, False), (math.nan, False)])
def test_the_comparison_notices_one_wrong_logit(tiny, example, fault, passes):
    checkpoint, tokens = example["Checkpoint"](str(tiny)), [3, 1, 4, 1, 5, 9]
    logits = checkpoint.load()(torch.tensor([tokens])).logits[0, 2:-1].detach().float()
    logits[1, 7] += fault
    answer = SimpleNamespace(tokens=tokens, generated=tokens[3:], logits=list(logits))
    assert example["checks"].compare(checkpoint, [answer]) is passes


@pytest.mark.parametrize(
    ("changes", "prompt", "cause"),
    [
        ({"model_type": "gemma"}, "w1", "its model_type is 'gemma'"),
        ({"attention_bias": True}, "w1", "its attention_bias is True"),
        ({"hidden_act": "gelu"}, "w1", "its hidden_act is 'gelu'"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "w1", "its rope_type is"),
        ({"num_hidden_layers": LAYERS + 1}, "w1", "it lacks model.layers.2."),
        ({"intermediate_size": 8}, "w1", "cannot load"),
        ({}, "w1 " * 40, "do not fit the model's context of 64"),
        ({}, "", "a prompt is empty"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(
    tiny, example, tmp_path, changes, prompt, cause
):
    model = shutil.copytree(tiny, tmp_path / "model")
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    options = ["--model", str(model), "--project", str(tmp_path / "project")]
    result = CliRunner().invoke(example["main"], [prompt, *options], catch_exceptions=False)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not (tmp_path / "project").exists()
