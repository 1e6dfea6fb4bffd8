"""Inputs that tests and benchmarks share."""

from abc import ABC, abstractmethod

import torch


class WorkloadBase(ABC):
    @abstractmethod
    def gen_inputs(self) -> tuple[torch.Tensor, ...]:
        """Fresh arguments for one call of the operator."""


class RandnWorkload(WorkloadBase):
    """One normally distributed tensor."""

    def __init__(self, shape: tuple, dtype: torch.dtype):
        self.shape = shape
        self.dtype = dtype

    def gen_inputs(self) -> tuple[torch.Tensor]:
        return (torch.randn(self.shape, dtype=self.dtype, device="cuda"),)


class FixtureMeta(type):
    """Makes a fixture class usable as a decorator that parametrises a test."""

    def __call__(cls, test):
        import pytest

        for columns, rows in cls.PARAMS:
            test = pytest.mark.parametrize(columns, rows)(test)
        return test


class FixtureBase(metaclass=FixtureMeta):
    PARAMS = []
