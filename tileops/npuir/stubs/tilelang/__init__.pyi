from typing import Any

from . import language as language

def __getattr__(name: str) -> Any: ...
