"""The `tileops-port` entry point, installed outside the `tileops` namespace.

An installed TileOPs takes that name for itself. The command must start all the same, if only to
say so.
"""

import importlib.machinery
import importlib.util
import os
import sys


def main() -> None:
    claim_namespace()
    importlib.import_module("tileops.port.cli").main()


def claim_namespace() -> None:
    found = importlib.util.find_spec("tileops")
    if found and found.origin:
        namespace = importlib.machinery.ModuleSpec("tileops", None, is_package=True)
        folders = (os.path.join(entry, "tileops") for entry in sys.path)
        namespace.submodule_search_locations = [
            folder for folder in folders if os.path.isdir(os.path.join(folder, "port"))
        ]
        sys.modules["tileops"] = importlib.util.module_from_spec(namespace)
