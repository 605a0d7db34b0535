"""Runs a program as Python would."""

import builtins
import importlib.abc
import importlib.machinery
import os
import runpy
import sys
import types
import zipfile

from jaxact._src.compat.versions import UnsupportedJaxError


def run(argv: list[str], is_module: bool) -> int:
    """The exit status, unless a fault is found on the way out, which makes it 1."""
    sys.argv[:] = argv
    try:
        _run_program(argv[0], is_module)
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
