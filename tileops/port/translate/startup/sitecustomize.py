"""Python runs this as it starts, in the script's process and in any that the script starts."""

import importlib.machinery
import importlib.util
import os
import sys

from _tileops_port import claim_namespace

# Not in a judge's process, which needs the real TileLang.
if "TILEOPS_TRANSLATE_JOURNAL" in os.environ:
    claim_namespace()
    importlib.import_module("tileops.port.translate.guest").install()

# This file hides the installation's own.
_others = [path for path in sys.path if path != os.path.dirname(__file__)]
if (_spec := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
