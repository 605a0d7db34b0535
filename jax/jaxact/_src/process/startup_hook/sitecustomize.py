"""Starts the checks in a child of a checked process. Any Python may run this, of any version and without jaxact."""

import importlib
import importlib.util
import os
import sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
if (
    os.environ.get("JAXACT", "0") not in ("", "0")
    and sys.hexversion >= 0x030C0000
    and importlib.util.find_spec("jaxact")
):
    importlib.import_module("jaxact._src.process.startup").start_from_the_environment()

# This file hides the environment's own. If there is none, `site` expects the error.
del sys.modules[__name__]
importlib.import_module(__name__)
