import pytest
import torch

from tileops import device
from tileops.diagnostics import BadInput
from tileops.port.rules.device import RUNTIME

no_accelerator = pytest.mark.skipif(
    torch.accelerator.is_available(), reason="this machine has a device"
)


def test_every_member_that_the_rules_rewrite_to_exists():
    assert [name for name in RUNTIME if not hasattr(device.DeviceBackend, name)] == []


def test_simulator_uses_cpu_tensors_and_the_npu_budget(choose):
    backend = choose("sim")
    assert (backend.name, backend.kind, device.DEFAULT_DEVICE) == ("cpu", "sim", "cpu")
    assert backend.is_device_tensor(torch.empty(1))
    assert not backend.is_device_tensor(torch.empty(1, device="meta"))
    assert backend.shared_memory_budget() == 192 * 1024
    assert (backend.sm_version(), backend.multiprocessor_count()) == (80, 48)


def test_simulator_offsets_advance_and_repeat_with_the_seed(choose):
    backend = choose("sim")
    generator = backend.default_generators[torch.empty(1).device.index]
    runs = []
    for _ in range(2):
        backend.manual_seed_all(5)
        runs.append([generator.initial_seed(), generator.get_offset(), generator.get_offset()])
    seed, first, second = runs[0]
    assert runs[0] == runs[1] and seed == 5 and first != second and first % 4 == 0


def test_simulator_has_no_clock(choose):
    with pytest.raises(NotImplementedError, match="no events"):
        choose("sim").Event(enable_timing=True)


@no_accelerator
@pytest.mark.parametrize("kind", ["npu", "cuda", "cpu", "NPU"])
def test_absent_or_unknown_device_is_an_error(choose, kind):
    with pytest.raises(BadInput, match=f"V1.*{kind}"):
        choose(kind)


@no_accelerator
def test_default_says_when_it_is_the_simulator(choose, caplog):
    assert choose("").is_simulator
    assert "CPU simulator" in caplog.text


def test_npu_is_preferred(npu, choose):
    assert choose("").kind == "npu"


def test_npu_answers_in_the_terms_of_the_gpu_heuristics(npu):
    assert npu.multiprocessor_count(0) == 40
    assert npu.get_device_properties().shared_memory_per_block_optin == 192 * 1024
    assert npu.get_device_capability() == (8, 0)
    assert npu.env_metadata()["model"] == "Ascend910B3"


def test_npu_calls_reach_torch_npu(npu):
    with npu.device(1):
        assert npu.current_device() == 1
        with npu.device(None):
            assert npu.current_device() == 1
    assert (npu.current_device(), npu.device_count()) == (0, 2)
    npu.manual_seed_all(7)
    assert npu.default_generators[1].initial_seed() == 7
    npu.synchronize()
    npu.empty_cache()
    assert torch.npu._state.log == ["synchronize", "empty_cache"]
    assert npu.current_stream().stream_id == 0 and not npu.is_current_stream_capturing()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_simulator_has_the_pooling_reference_that_a_device_has(choose, dtype):
    choose("sim")
    x = torch.arange(8, dtype=dtype).reshape(1, 1, 2, 2, 2)
    pooled = torch.nn.functional.avg_pool3d(x, 2, divisor_override=4)
    assert (pooled.item(), pooled.dtype) == (7, dtype)


def test_device_checks_compile_into_one_graph(choose):
    choose("sim")

    def forward(x):
        backend = device.get_device_backend()
        if not backend.is_device_tensor(x):
            raise ValueError("wrong device")
        return x + torch.ones(1, device=backend.name) * backend.multiprocessor_count()

    assert torch.compile(forward, fullgraph=True, backend="eager")(torch.ones(1)).item() == 49
