"""Runs a program as Python would, and turns the checks on when it imports JAX."""

import builtins
import dataclasses
import importlib.abc
import importlib.machinery
import os
import runpy
import signal
import sys
import threading
import types
import zipfile
from collections.abc import Callable
from typing import Any

from jaxact._src.compat.versions import UnsupportedJaxError

_STOP_SIGNAL = signal.SIGURG  # Ignored by default, so a handler for it changes nothing else.
_stopping = threading.Event()


@dataclasses.dataclass(frozen=True)
class Options:
    argv: list[str]
    is_module: bool
    checks: dict[str, bool]
    accurate: bool
    json: str | None


def run(options: Options) -> int:
    """The exit status, unless a fault is found on the way out, which makes it 1."""

    def supervise() -> None:
        from jaxact._src.cli.supervisor import Supervisor

        Supervisor(options.checks, options.accurate, options.json, _stop_main_thread)

    signal.signal(_STOP_SIGNAL, _on_stop_signal)
    _after_importing_jax(supervise)
    sys.argv[:] = options.argv
    try:
        _run_program(options.argv[0], options.is_module)
    except (SystemExit, KeyboardInterrupt, UnsupportedJaxError):
        raise
    except BaseException as error:
        traceback = _from_the_program(error.__traceback__)
        if traceback is None and isinstance(error, OSError):
            print(f"jaxact: {error}", file=sys.stderr)
            return 2
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def _stop_main_thread() -> None:
    """For a fault in another thread. A signal ends a `join` or a `sleep` too."""
    main = threading.main_thread()
    if threading.current_thread() is not main and main.is_alive() and main.ident:
        _stopping.set()
        signal.pthread_kill(main.ident, _STOP_SIGNAL)


def _on_stop_signal(*_: Any) -> None:
    if _stopping.is_set():
        raise SystemExit(1)


def _put_first_on_path(folder: str, *, even_if_safe: bool = False) -> None:
    """Takes the place of the entry that Python made for jaxact's own launcher, unless it ran with -P."""
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif even_if_safe:
        sys.path.insert(0, folder)


def _run_program(path: str, is_module: bool) -> None:
    """`runpy`'s public functions put the old `__main__` back while threads and exit handlers still need theirs."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__builtins__ = builtins  # type: ignore[attr-defined]
    if is_module or os.path.isdir(path) or zipfile.is_zipfile(path):
        _put_first_on_path(os.getcwd() if is_module else os.path.abspath(path), even_if_safe=not is_module)
        # This is the function that the interpreter itself calls.
        runpy._run_module_as_main(path if is_module else "__main__", is_module)  # type: ignore[attr-defined]
        return
    _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", os.path.abspath(path))
    vars(main).update(__file__=loader.path, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True), vars(main))


def _from_the_program(traceback: types.TracebackType | None) -> types.TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") == __name__:
        traceback = traceback.tb_next
    return traceback


def _after_importing_jax(callback: Callable[[], None]) -> None:
    if "jax" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _JaxImportWatcher(callback))


class _JaxImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "jax":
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
