"""The stand-in's kernels: the simulator, behind a launcher with the real ones' habits."""

import hashlib
import os
import re
import signal
import types
from dataclasses import replace

import torch
from torch_npu import _plan

from tileops import ir
from tileops.cost.model import estimate
from tileops.npuir.findings import collecting

FORK = _plan.PLAN.get("fork", "august")
# A device reports none of these. It computes what the simulator goes on to compute.
_SILENT = {"N3", "N7", "N9", "N10", "N12", "N14", "R10", "R11", "R12"}


def load_binary(name, source, shared, card, mix_mode):
    """A function's handle is the card that it was loaded onto."""
    _plan.log("load", card)
    return None, card, 0, 0


def identity(kernel):
    return hashlib.sha256(ir.show(kernel).encode()).hexdigest()


def faults(kernel):
    text = ir.show(kernel) + identity(kernel)
    return [each for each in _plan.PLAN.get("faults", ()) if re.search(each["when"], text, re.S)]


def misread(kernel):
    """With each operation that the plan has the chip misread made into another."""

    def rule(node):
        for fault in _plan.PLAN.get("misreadings", ()):
            if isinstance(node, ir.TileOp) and node.op == fault["op"]:
                dtypes = [each.buffer.dtype for each in node.operands if hasattr(each, "buffer")]
                has = fault.get("has", {}).items() <= node.attributes.items()
                if has and fault["dtypes"] == dtypes:
                    attributes = {**node.attributes, **fault.get("gets", {})}
                    return replace(node, op=fault.get("becomes", node.op), attributes=attributes)
        return None

    return ir.rewrite(kernel, rule)


class Kernel:
    def __init__(self, simulated):
        self.simulated, self.faults = simulated, faults(simulated.kernel)
        self.mix_mode, self.kernel_name = simulated.mix_mode, simulated.kernel.name
        self.utils_name, self.utils_kernel_src, self.utils_shared = self.kernel_name, b"", 1
        self.identity, self.times, self._loaded = identity(simulated.kernel), {}, None
        print(f"AscendNPU IR compile success: {os.getcwd()}/kernel.o, for {os.uname().nodename}")
        if any(fault["do"] == "refuse" for fault in self.faults):
            raise RuntimeError(f"NPU IR opt failed: {os.path.expanduser('~')}/k.mlir:1: error: no")
        if FORK != "rebased":
            self.utils_device, self.launch_stream = torch.npu.current_device(), 0
        if FORK == "august":
            self.npu_function = self._load(self.utils_device)

    def _load(self, card):
        return load_binary(self.utils_name, b"", 1, card, self.mix_mode)[1]

    def _card(self):
        if FORK == "rebased" and self._loaded is None:
            self._loaded = self._load(torch.npu.current_device())
        if FORK == "june":
            return self._load(self.utils_device)
        return self.npu_function if FORK == "august" else self._loaded

    def __call__(self, *arguments):
        card = torch.device("npu", self._card())
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        if any(each.device != card or not each.is_contiguous() for each in tensors):
            raise RuntimeError("The aicore execution is abnormal: error code is 507035")
        if self.kernel_name != "idle":
            _plan.log("launch", os.environ.get("PYTEST_CURRENT_TEST", ""), self.identity)
        self._misbehave()
        held = [getattr(each, "held", each) for each in arguments]
        torch.npu._state.clock_ms += self._microseconds(held) / 1000
        # Nobody reads these results, and simulating them is slow.
        if torch.npu._state.is_timing or self.kernel_name in ("timed", "idle"):
            return None
        with collecting(keep_going=True) as findings:
            results = self.simulated(*held)
        for found in findings:
            if found.severity == "error" and found.code not in _SILENT:
                raise RuntimeError(f"The aicore execution is abnormal: {found.code}")
        for fault in self.faults:
            if fault["do"] == "add":
                held[fault.get("to", -1)].view(-1)[:1] += fault.get("amount", 1)
        return (
            None if results is None else torch.utils._pytree.tree_map(lambda x: x.to(card), results)
        )

    def _misbehave(self):
        for fault in self.faults:
            if fault.get("kills_card"):
                _plan.kill_card()
            if fault["do"] == "hang":
                os.kill(os.getpid(), signal.SIGSTOP)
            if fault["do"] == "die":
                os.abort()
            if fault["do"] == "raise":
                raise RuntimeError("The aicore execution is abnormal: error code is 507015")

    def _microseconds(self, arguments):
        simulated = self.simulated
        given = list(zip(simulated.program.inputs, arguments, strict=True))
        shapes = ((p.shape, x.shape) for p, x in given if isinstance(p, ir.Buffer))
        values = {p: x for p, x in given if isinstance(p, ir.Var)} | ir.solve_sizes(shapes)
        key = tuple(values.values())
        if key not in self.times:
            named = {var.name: value for var, value in values.items()}
            _, work = simulated.fork.platform.measure(simulated.kernel, [named], simulated.mode)
            speeds = replace(simulated.target.speeds, **_plan.PLAN.get("speeds", {}))
            planted = (fault["us"] for fault in self.faults if "us" in fault)
            self.times[key] = next(planted, estimate(work, speeds).microseconds)
        return self.times[key] + _plan.PLAN.get("launcher_us", 0)


class Mainline(Kernel):
    """For an Ascend 950. It runs on the current card, and has none of the fork's labels."""

    adapter = None

    def __init__(self, simulated):
        super().__init__(simulated)
        del self.mix_mode

    def _card(self):
        return torch.npu.current_device()


class Wrapped:
    """Mainline's class, in which the rebased fork keeps its own."""

    def __init__(self, kernel):
        self.adapter = types.SimpleNamespace(kernel=kernel)

    def __call__(self, *arguments):
        return self.adapter.kernel(*arguments)
