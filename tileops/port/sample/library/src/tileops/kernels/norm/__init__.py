from .rms_norm import RMSNormKernel

__all__ = ["RMSNormKernel"]
