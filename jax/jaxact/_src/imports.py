"""Imports that wait for the program to make them, and those of packages that come with an extra."""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any


def from_extra(name: str, extra: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}, which comes with an extra: pip install 'jaxact[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from None


def after_importing(name: str, callback: Callable[[], None]) -> None:
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


def stop_waiting_for(name: str) -> None:
    sys.meta_path[:] = [
        finder for finder in sys.meta_path if not (isinstance(finder, _Watcher) and finder.name == name)
    ]


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self.name, self._callback = name, callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self.name:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_tell(module: types.ModuleType) -> None:
                load(module)
                sys.meta_path.remove(self)
                self._callback()

            spec.loader.exec_module = load_and_tell  # type: ignore[method-assign]
        return spec
