"""Porting into a host: an NPU project that has its own base classes and must not depend on us."""
