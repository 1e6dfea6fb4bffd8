"""A custom op takes no Python objects, so it is given a key and looks its operator up."""

import weakref

_INSTANCES = weakref.WeakValueDictionary()


def register_instance(op: object) -> str:
    key = str(id(op))
    _INSTANCES[key] = op
    return key


def get_instance(key: str):
    return _INSTANCES[key]
