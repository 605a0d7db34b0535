"""Keeps `set_error_if` and `checked` to the lanes of a `vmap` that really run them.

Under `vmap` every lane runs both branches of a `cond`, and the body of a `while_loop` until the last has finished.
JAX discards the values of the idle lanes, but these act before that. So before batching, each gets a condition.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params, mapped_aval

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import Atom, bare_var
from jaxact._src.rewrite.rebuild import Rewriter

_ACTIVE = "active"


class _Guard(Rewriter):
    def leaf(self, op: walk.Op) -> None:
        active = self.registers[_ACTIVE]
        if op.name == operations.REPORT or (op.name == operations.BOUNDARY and op.params["outward"]):
            op.inputs = [self._emit_beside(op, _only_if, active, *op.inputs)]
        elif op.name == operations.BOUNDARY:  # Here it is the gradient that goes outward.
            crossed = Var(op.outputs[0].aval)
            self.builder.add(op.eqn.replace(op.inputs, [crossed]))
            op.eqn = op.eqn.replace(primitive=lax.copy_p, params={})
            op.inputs = [self._emit_beside(op, _differentiable_only_if, active, crossed)]
        self.keep(op)

    def _emit_beside(self, op: walk.Op, function: Callable[..., jax.Array], *args: Atom) -> Atom:
        """The new equation may run eagerly, and then needs the operation's settings to pass marks on."""
        result = self.builder.emit(function, *args)
        self.builder.add(self.builder.equations.pop().replace(ctx=op.eqn.ctx))
        return result


def _only_if(active: jax.Array, value: jax.Array) -> jax.Array:
    return lax.select(active, value, lax.full_like(value, 0))


def _differentiable_only_if(active: jax.Array, value: jax.Array) -> jax.Array:
    return lax.select(active, value, lax.stop_gradient(value))


def _has_sinks(jaxpr: Jaxpr) -> bool:
    return walk.contains(jaxpr, _is_sink)


def _is_sink(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in (operations.REPORT, operations.BOUNDARY)


def _is_left_alone(eqn: JaxprEqn) -> bool:
    """Inlining a call with custom derivatives would lose them, and this may yet be differentiated."""
    return eqn.primitive.name.startswith("custom_") or not any(map(_has_sinks, jaxprs_in_params(eqn.params)))


def _guarded(jaxpr: Jaxpr, leading: Sequence[Any], is_active: Callable[..., jax.Array]) -> Jaxpr:
    """`jaxpr` with `leading` inputs of these types, and reports only where `is_active(*all_inputs)`."""
    guard, active = _Guard(walk.flatten(jaxpr, keep_whole=_is_left_alone)), bare_var((), bool)
    guard.registers[_ACTIVE] = active
    guard.run(guard.graph.main)
    inner = guard.finish(guard.graph.main.outputs, [active])

    def run(*args: Any) -> list[Any]:
        return jax.core.eval_jaxpr(inner, inner.consts, *args[len(leading) :], is_active(*args))

    return jax.make_jaxpr(run)(*leading, *jaxpr.in_avals)


def _guarding_branches(stock: Callable[..., Any]) -> Callable[..., Any]:
    def batch(axis: Any, args: Sequence[Any], dims: Sequence[Any], *, branches: Sequence[Jaxpr], **params: Any) -> Any:
        if dims[0] is not None and any(map(_has_sinks, branches)):
            index = mapped_aval(axis.size, dims[0], jax.typeof(args[0]))
            branches = tuple(_guarded(b, [index], lambda chosen, *_, i=i: chosen == i) for i, b in enumerate(branches))
            args, dims = [args[0], *args], [dims[0], *dims]
        return stock(axis, args, dims, branches=branches, **params)

    return batch


def _guarding_the_body(stock: Callable[..., Any]) -> Callable[..., Any]:
    def batch(axis: Any, args: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
        test, body, count = params["cond_jaxpr"], params["body_jaxpr"], params["cond_nconsts"]
        if _has_sinks(body) and not test.effects:
            fixed = count + params["body_nconsts"]

            def is_running(*inputs: Any) -> jax.Array:
                return jax.core.eval_jaxpr(test, test.consts, *inputs[:count], *inputs[fixed:])[0]

            params |= {"body_jaxpr": _guarded(body, test.in_avals[:count], is_running), "body_nconsts": fixed}
            args, dims = [*args[:count], *args], [*dims[:count], *dims]
        return stock(axis, args, dims, **params)

    return batch


PATCHES = {"batch a cond": _guarding_branches, "batch a while_loop": _guarding_the_body}
