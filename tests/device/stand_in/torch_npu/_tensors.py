"""Makes "npu" a device of torch's, for the rest of the process.

Its tensors hold their values on the CPU. As on a real one, they mix neither with the host's nor
with another card's, the exact GELU is the tanh form, and Inductor needs triton-ascend.
"""

import importlib.metadata
import os
import signal

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import _plan

aten = torch.ops.aten
_FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.linspace.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
    *(aten.eye.default, aten.eye.m, aten.randperm.default),
)


class NpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, card):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=torch.device("npu", card),
        )
        tensor.held = values
        return tensor

    def __tensor_flatten__(self):
        return ["held"], self.device.index

    @staticmethod
    def __tensor_unflatten__(inner, card, *_layout):
        return NpuTensor(inner["held"], card)

    def __repr__(self):
        return f"{self.held} on {self.device}"

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        # A custom operator's body sees the device's tensors, unless torch.compile is tracing it.
        if func.namespace != "aten" and not any(map(is_fake, tree_leaves(args))):
            key = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
            return func.redispatch(key, *args, **kwargs or {})
        return _computed(func, args, kwargs or {})


def _require_a_living_card():
    if _plan.is_card_dead():
        if _plan.PLAN.get("dead_card") == "hangs":
            os.kill(os.getpid(), signal.SIGSTOP)
        raise RuntimeError("NPU function error: error code is 507033")


def _computed(func, args, kwargs):
    _require_a_living_card()
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    places = {x.device for x in tensors if x.dim() or x.device.type != "cpu"}
    if len(places) > 1 and func.overloadpacket not in (aten.copy_, aten.index, aten.index_put_):
        raise RuntimeError(f"{func}: expected all tensors to be on the same device: {places}")
    own = {id(x.held): x for x in tensors if isinstance(x, NpuTensor)}
    device = kwargs.get("device") or next(iter(own.values())).device
    if "device" in kwargs:
        kwargs = {**kwargs, "device": torch.device("cpu")}
    if func is aten.gelu.default:
        kwargs = {**kwargs, "approximate": "tanh"}
    held, options = tree_map_only(NpuTensor, lambda x: x.held, (args, kwargs))
    result = func(*held, **options)
    if func is aten.copy_.default:
        return args[0]
    if device.type == "cpu":
        return result
    card = torch.npu.current_device() if device.index is None else device.index
    return tree_map_only(
        torch.Tensor, lambda x: own[id(x)] if id(x) in own else NpuTensor(x, card), result
    )


def _inductor(wrapper, graph, inputs):
    importlib.metadata.version("triton-ascend")
    return graph


def install(module):
    _setup_privateuseone_for_python_backend("npu", module)
    module._library = library = torch.library.Library("aten", "IMPL")
    for func in _FACTORIES:
        library.impl(func, lambda *a, _func=func, **k: _computed(_func, a, k), "PrivateUse1")
    # `torch.tensor` copies with Python's dispatch off.
    library.impl(
        "_copy_from",
        lambda source, target, *_: _computed(aten.copy_.default, (target, source), {}),
        "PrivateUse1",
    )
    torch._TorchCompileInductorWrapper.__call__ = _inductor
