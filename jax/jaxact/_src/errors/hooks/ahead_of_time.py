"""Checks in `jit(f).lower(...).compile()`. The checked program is compiled, and its status is hidden."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis import operations, settings
from jaxact._src.errors.runtime import donors, pending
from jaxact._src.errors.runtime.primitives import report_p
from jaxact._src.errors.runtime.program import Program, program_for

_UNCHECKED = (
    "a function that was compiled ahead of time, outside the checks, returned a NaN; "
    "lower it inside the checks to learn the line"
)


class _Lowering:
    """Shows the user's own program to `as_text` and the like, and compiles the checked one."""

    def __init__(self, own: Any, lower: Callable[[Program], Any], program: Program) -> None:
        self._own, self._lower, self._program = own, lower, program

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def compile(self, *args: Any, **kwargs: Any) -> "_Executable":
        unchecked = functools.cache(functools.partial(self._own.compile, *args, **kwargs))
        return _Executable(lambda program: self._lower(program).compile(*args, **kwargs), self._program, unchecked)


class _Executable:
    """Passes for JAX's executable, less the status. It is compiled again if its program gets a successor."""

    def __init__(
        self, compile_program: Callable[[Program], Any], program: Program, unchecked: Callable[[], Any]
    ) -> None:
        self._compile, self._program, self._inner = compile_program, program, compile_program(program)
        self._unchecked = unchecked

    def __getattr__(self, name: str) -> Any:
        if name == jax_internals.SERIALIZED:  # Whoever loads it could not take the status off.
            return getattr(self._unchecked(), name)
        value = getattr(self._inner, name)
        return value[self._program.outputs] if name in jax_internals.PER_OUTPUT else value

    def _latest(self) -> tuple[Program, Any]:
        if self._program.successor:
            program = self._program.latest
            self._program, self._inner = program, self._compile(program)
        return self._program, self._inner

    def call(self, *args: Any) -> Sequence[Any]:
        """The arguments follow any constants that JAX hoisted."""
        program, inner = self._latest()
        return _submit(program, args[len(args) - len(program.params["jaxpr"].invars) :], inner.call(*args))

    def create_cpp_call(self, params: Any) -> Callable[..., Any] | None:
        @functools.cache
        def fast_call(program: Program, inner: Any) -> Any:
            flat = jax.tree.structure([0] * len(program.params["jaxpr"].outvars))
            return inner.create_cpp_call(params._replace(executable=inner, out_tree=flat))

        def call(*args: Any, **kwargs: Any) -> Any:
            program, inner = self._latest()
            leaves, _ = jax_internals.tracing_registry.flatten((args, kwargs))
            return params.out_tree.unflatten(_submit(program, leaves, fast_call(program, inner)(*args, **kwargs)))

        return None if self._program.refs else fast_call(*self._latest()) and call


def _submit(program: Program, args: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
    outputs, extras = program.split(results)
    pending.submit(program, args, outputs, extras, None)
    return outputs


def _lowering_with_checks(stock: Callable[..., Any]) -> Callable[..., Any]:
    def lower(traced: Any, **options: Any) -> Any:
        lowered, donor_count = stock(traced, **options), len(donors.types)
        if jax_internals.is_for_export(options):  # Its checks come from `wrap_for_export`.
            return lowered

        def lower_checked(program: Program) -> Any:
            return jax_internals.lowering_of(stock(jax_internals.with_jit_params(traced, program.params), **options))

        params, types = jax_internals.jit_params(traced), jax_internals.traced_argument_types(traced)
        if program := program_for(params, types, direct=True):
            jax_internals.set_lowering(lowered, _Lowering(jax_internals.lowering_of(lowered), lower_checked, program))
        if len(donors.types) > donor_count:
            pending.before_losing(None)
        return lowered

    return lower


def _testing_outputs(stock: Callable[..., Any]) -> Callable[..., Any]:
    def call(compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        outputs = stock(compiled, *args, **kwargs)
        if not isinstance(jax_internals.executable_of(compiled), _Executable) and settings.current().nan:
            for output in jax.tree.leaves(outputs):
                if operations.has_nan(output.dtype):
                    report_p.bind(jnp.isnan(output), kind="nan", message=_UNCHECKED, imported=None)
        return outputs

    return call


PATCHES: dict[str, Callable[[Any], Any]] = {
    "lower ahead of time": _lowering_with_checks,
    "call ahead of time": _testing_outputs,
}
