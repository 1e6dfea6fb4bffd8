"""Autotuning with no search. Lowering chooses its own tiles, so the first configuration that
traces is as good as any. The tuner's check against a reference is still made."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tileops.frontend.eager import EagerFunction
from tileops.frontend.jit import Program, Unusable
from tileops.port.translate.kernels import Translated
from tileops.port.translate.profiling import TensorSupplyType, input_params

Config = Mapping[str, Any]

_TOLERANCES = ("atol", "rtol", "max_mismatched_ratio")
_INPUTS: ContextVar[Sequence[Any] | None] = ContextVar("inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*tensors: Any) -> Iterator[None]:
    is_listed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    token = _INPUTS.set(tensors[0] if is_listed else tensors)
    try:
        yield
    finally:
        _INPUTS.reset(token)


def _first_usable(configs: Sequence[Config], build: Callable[..., Any]) -> tuple[Any, Config]:
    """A real tuner passes over configurations that fail too."""
    failures: list[Exception] = []
    for config in configs or [{}]:
        try:
            kernel = build(**{name: config[name] for name in config if name != "pass_configs"})
        except Exception as error:
            failures.append(error)
            continue
        if not isinstance(kernel, Unusable):
            vars(kernel).update(config=config, latency=math.nan, ref_latency=math.nan)
            return kernel, config
        failures.append(kernel.refusal)
    raise failures[0]


def _check(kernel: Translated, options: Mapping[str, Any], inputs: Sequence[Any] | None) -> None:
    if options.get("skip_check") or not options.get("ref_prog"):
        return
    if inputs is None and options.get("supply_prog"):
        inputs = options["supply_prog"](input_params(kernel.program))
    profiler = kernel.get_profiler(options.get("supply_type", TensorSupplyType.Auto))
    if check := options.get("manual_check_prog"):
        profiler.manual_assert_close(options["ref_prog"], inputs, check)
    else:
        tolerances = {name: options[name] for name in _TOLERANCES if name in options}
        profiler.assert_allclose(options["ref_prog"], inputs, **tolerances)


class _Tuned:
    """A jit function under `autotune`."""

    def __init__(self, jitted: Any, configs: Any, **options: Any) -> None:
        functools.update_wrapper(self, jitted, updated=())
        self.jit_impl, self.configs, self.options = jitted, configs, options
        self._checked: set[Translated] = set()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        kernel, config = self._chosen(arguments, keywords)
        is_eager = isinstance(self.jit_impl, EagerFunction)
        return self.jit_impl(*arguments, **config, **keywords) if is_eager else kernel

    def compile(self, *arguments: Any, **keywords: Any) -> Translated:
        return self._chosen(arguments, keywords)[0]

    def _chosen(self, arguments: Sequence[Any], keywords: Config) -> tuple[Translated, Config]:
        given = {*list(self.jit_impl.signature.parameters)[: len(arguments)], *keywords}
        configs = self.configs(*arguments, **keywords) if callable(self.configs) else self.configs
        # What the caller passes is not tuned.
        open_ = [
            {name: each[name] for name in each.keys() - given - {"pass_configs"}}
            for each in configs
        ]
        build = functools.partial(self.jit_impl.compile, *arguments, **keywords)
        kernel, config = _first_usable(open_, build)
        if config and kernel not in self._checked:
            self._checked.add(kernel)
            _check(kernel, self.options, _INPUTS.get())
        return kernel, config


def autotune(*, configs: Any, **options: Any) -> Callable[[Any], _Tuned]:
    return lambda jitted: _Tuned(jitted, configs, **options)


class AutoTuner:
    def __init__(self, fn: Callable[..., Any], configs: Sequence[Config]) -> None:
        self.fn, self.configs = fn, configs
        self._options: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Sequence[Config]) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> AutoTuner:
        self._options |= options
        return self

    set_profile_args = set_compile_args

    def run(self, *_counts: Any, **_options: Any) -> SimpleNamespace:
        def build(**config: Any) -> Translated:
            return Translated(Program.of(self.fn(**config), self._options.get("out_idx"), self.fn))

        kernel, config = _first_usable(self.configs, build)
        _check(kernel, self._options, _INPUTS.get())
        return SimpleNamespace(kernel=kernel, config=config, latency=math.nan, ref_latency=math.nan)


NAMES = {each.__name__: each for each in (autotune, AutoTuner, set_autotune_inputs)}
