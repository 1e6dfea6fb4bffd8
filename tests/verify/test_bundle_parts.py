import platform
import random

import pytest
import torch

from tests.lower.generator import FAMILIES, kernel_text
from tests.lower.running import small_integers, trace
from tileops import device, ir
from tileops.frontend.jit import Program
from tileops.lang import cache
from tileops.lang.record import Call
from tileops.npuir.mode import Mode
from tileops.npuir.targets import DEFAULT_TARGET
from tileops.port.bundle import contents
from tileops.port.bundle.contents import Bundle
from tileops.port.bundle.privacy import scrubbed
from tileops.port.bundle.replay import Replay, replayed
from tileops.port.judge.assess import rehearse
from tileops.port.probe.catalogue import PROBES
from tileops.port.probe.forms import forms_of

FACTS = {"case": "a case", "chip": DEFAULT_TARGET.name, "versions": {}, "finished": True}


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """Makes the bundle of a random kernel."""
    monkeypatch.setenv("TILEOPS_DEVICE", "sim")
    monkeypatch.setenv("TILEOPS_CACHE_DIR", str(tmp_path / "cache"))
    device.reset_device_backend()

    def bundled(family, seed):
        kernel = trace(kernel_text(family, seed), tmp_path)
        program = Program(kernel, ())
        entry = cache.fetch(program, DEFAULT_TARGET, {})
        return Bundle.of(FACTS, program, entry, small_integers(kernel, seed))

    return bundled


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_bundle_of_any_kernel_reads_back_and_has_only_probed_forms(
    bundled, family, seed, tmp_path
):
    written = bundled(family, seed)
    written.write(tmp_path / "bundle.zip")
    read = Bundle.read(tmp_path / "bundle.zip")
    assert ir.show(read.original.kernel) == ir.show(written.original.kernel)
    assert all(map(torch.equal, read.arguments(), written.arguments()))
    assert replayed(read) == Replay("unknown", "agrees")
    call = Call("f", read.original, Mode.DEVELOPER, (), (None,) * len(read.parameters))
    probed = {case.form for probe in PROBES.values() for case in probe.cases}
    assert forms_of(rehearse(call, read.entry).calls) <= probed


def test_large_inputs_give_way_to_a_seed(bundled, monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", 0)
    bundle = bundled(FAMILIES[0], 0)
    assert not bundle.inputs and bundle.arguments()[0].equal(bundle.arguments()[0])
    assert replayed(bundle) == Replay("unknown", "agrees") and not bundle.results


def test_private_words_are_scrubbed_wherever_they_stand(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Li Wei")
    monkeypatch.setenv("API_KEY", "s3cr3t-value")
    private = ["/home/Li Wei/x/k.mlir", "/data/team/k.o", "API_KEY=s3cr3t-value", platform.node()]
    rng = random.Random(0)
    for _ in range(50):
        words = [*private, "s3cr3t-value", "ub overflow", "a/b.py"]
        text = scrubbed(rng.choice([" ", "\n", ": ", "', '"]).join(rng.sample(words, len(words))))
        assert not any(word in text for word in ("Wei", "team", "API_KEY", "s3cr3t"))
        assert platform.node() not in text.split() and "ub overflow" in text and "k.mlir" in text
