"""Puts the checks between JAX and XLA.

Every computation, eager or jitted, goes through one function of JAX's the first time. There the checked program
takes the place of the user's. JAX's C++ fast path then gets the checked executable, and a result type whose
`unflatten` takes the flag off again, so that a healthy call costs one short Python function.
"""

import atexit
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxact._src.compat import jax_internals, patches
from jaxact._src.compat.jax_internals import post_hook, read_bits, tracing_registry
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.hooks import ahead_of_time, host, index_modes, vmap_guards, wide_data
from jaxact._src.errors.passes import host_tests
from jaxact._src.errors.runtime import donors, pending, sampling, shutdown, tasks
from jaxact._src.errors.runtime.call import PythonCall
from jaxact._src.errors.runtime.eager_taint import infinities, marks
from jaxact._src.errors.runtime.program import Program, forget_programs, program_for
from jaxact._src.errors.runtime.state import local

_installing = threading.Lock()
_undo: patches.Undo | None = None


class _Handoff(threading.local):
    python: PythonCall | None = None  # From the function that knows the Python call to the one that runs it.


_handoff = _Handoff()


def install() -> None:
    """Hooks into JAX, once. Programs that ask for no checks run as they did."""
    global _undo
    with _installing:
        if _undo is None:
            hooks = (host, ahead_of_time, index_modes, vmap_guards, wide_data, tasks)
            theirs = {place: patch for module in hooks for place, patch in module.PATCHES.items()}
            _undo = patches.apply(_PATCHES | theirs | jax_internals.OWN_TRACEBACKS)
            jax_internals.hide_from_tracebacks(str(Path(__file__).parents[2]))
            atexit.register(shutdown.report_uncollected)


def uninstall() -> None:
    """Leaves JAX as it was. No scope may be open."""
    global _undo
    with _installing:
        if _undo is not None:
            _undo()
            _undo = None
            forget_programs()
            atexit.unregister(shutdown.report_uncollected)


# The first call


@dataclasses.dataclass(frozen=True)
class _Executable:
    """Goes where JAX expects an executable, and comes back when it prepares the fast path."""

    executable: Any
    program: Program
    has_static: bool
    has_wide_data: bool
    results: Sequence[Any]


def _knowing_the_call(stock: Callable[..., Any]) -> Callable[..., Any]:
    def call_from_python(params: Any, flat: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if not jax_internals.outside_transformations():
            return stock(params, flat, function, args, kwargs)
        leaves, tree = tracing_registry.flatten((args, kwargs))
        wide_data.check(leaves)
        _handoff.python = function, tree, leaves
        try:
            return stock(params, flat, function, args, kwargs)
        finally:
            _handoff.python = None

    return call_from_python


def _checking(stock: Callable[..., Any]) -> Callable[..., Any]:
    def run_jaxpr(*args: Any, **params: Any) -> Any:
        python, _handoff.python, donor_count = _handoff.python, None, len(donors.types)
        if local.state.judging:
            results, _, *rest = stock(*args, **params)
            return results, None, *rest  # With no executable, JAX's fast path does not learn the unchecked program.
        program = program_for(params, jax_internals.argument_types(args), direct=python is not None)
        if len(donors.types) > donor_count:
            pending.before_losing(None)
        if program is None:
            return stock(*args, **params)
        if sampling.sampler and (number := program.wanted_next()):
            sampling.sampler.take(program.function.name, number, params["jaxpr"], args)
        results, executable, *rest = stock(*args, **program.params)
        outputs, extras = program.split(results)
        pending.submit(program, args, outputs, extras, python)
        has_static = python is not None and len(python[2]) != len(args)
        has_wide_data = python is not None and any(map(wide_data.is_wide, python[2]))
        if program.wanted_next():
            return outputs, None, *rest  # So the next call comes this way too.
        return outputs, _Executable(executable, program, has_static, has_wide_data, results), *rest

    return run_jaxpr


def _with_the_flag(stock: Callable[..., Any]) -> Callable[..., Any]:
    def prepare_fast_path(executable: Any, tree: Any, args: Any, outputs: Any, *rest: Any) -> Any:
        if not isinstance(executable, _Executable):
            return stock(executable, tree, args, outputs, *rest)
        results = tuple(executable.results)
        data = stock(executable.executable, tracing_registry.flatten(results)[1], args, results, *rest)
        route = _Route(executable.program, tree, executable.has_static, executable.has_wide_data)
        _, hooked = jax_internals.dispatch_registry.flatten(_Results(route, results))
        return data and data._replace(out_pytree_def=hooked)

    return prepare_fast_path


# Later calls


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class _Route:
    program: Program
    tree: Any  # Of the function's own outputs.
    has_static: bool
    has_wide_data: bool

    def arrive(self, results: Sequence[Any]) -> Any:
        """Gives JAX the function's own outputs. Unless all is clear already, `finish` is called next."""
        state, program = local.state, self.program
        outputs = results[program.outputs]
        if (
            marks
            or state.pending
            or program.passes_nans
            or program.successor
            or program.is_sampled
            or self.has_wide_data
        ):
            is_clear = False
        elif program.has_status:
            is_clear = (state.ledger.waits or results[-1].is_ready()) and not read_bits(results[-1])
        elif tests := program.host_tests:
            tested = program.status_in(outputs, ())
            is_clear = (state.ledger.waits or tested[-1].is_ready()) and not host_tests.flag_of(tests, tested)
        else:  # With no flag it only moves values, but those may be infinities.
            is_clear = not infinities
        if is_clear:
            program.count_call(outputs)
        else:
            hook: list[Any] = []
            hook.append(post_hook.swap_local(functools.partial(self.finish, hook, results)))
        return self.tree.unflatten(outputs)

    def finish(self, hook: list[Any], results: Sequence[Any], jitted: Any, args: Any, kwargs: Any, _: Any) -> None:
        """JAX's hook after a call is the only one that is told the arguments."""
        post_hook.set_local(hook[0])
        if local.state.judging:
            return
        leaves, tree = tracing_registry.flatten((args, kwargs))
        if self.has_wide_data:
            wide_data.check(leaves)
        function = jax_internals.python_function(jitted)
        flat = jax_internals.dynamic_arguments(jitted, args, kwargs) if self.has_static and function else leaves
        python = (function, tree, leaves) if function else None
        pending.submit(self.program, flat, *self.program.split(results), python)
        if self.program.successor or self.program.wanted_next():
            jax_internals.forget_executables(jitted)


@dataclasses.dataclass(frozen=True)
class _Results:
    route: _Route
    results: Sequence[Any]


jax.tree_util.register_pytree_node(_Results, lambda node: (node.results, node.route), _Route.arrive)


_PATCHES: dict[str, Callable[[Any], Any]] = {
    "call from Python": _knowing_the_call,
    "run a jaxpr": _checking,
    "prepare the fast path": _with_the_flag,
    "write metadata": settings.hidden_from_xla,
}
