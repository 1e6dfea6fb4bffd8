"""The base of every kernel class."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from tilelang.autotuner import autotune

from tileops.utils import dtype_name


class Kernel(ABC):
    """A jit function for one shape and dtype, with the config that it is launched under."""

    dtype: torch.dtype
    kernel: Callable
    config: dict
    supported_archs: list[int] | None = None
    autotune_configs: list[dict] | None = None

    def __init__(self) -> None:
        if self.supported_archs is not None:
            from tileops.utils import get_sm_version

            if get_sm_version() not in self.supported_archs:
                raise ValueError(f"{type(self).__name__} does not run on this architecture")

    @property
    def dtype_str(self) -> str:
        return dtype_name(self.dtype)

    @property
    @abstractmethod
    def default_config(self) -> dict: ...

    def init_config(self, config: dict | None = None, tune: bool = False) -> None:
        self.config = {**self.default_config, **(config or {})}
        if tune and self.autotune_configs is not None:
            self.autotune()

    def autotune(self, warmup: int = 5, rep: int = 10) -> None:
        configs = self.autotune_configs
        tuner = autotune(configs=configs, warmup=warmup, rep=rep, do_not_specialize=[*configs[0]])
        self.config.update(tuner(self.kernel)(**configs[0]).config)

    @abstractmethod
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor: ...

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.forward(*inputs)
