"""The ways to turn checks on and off, and to record and collect errors."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, cast, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxact._src.compat import jax_internals
from jaxact._src.errors import suspending
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.analysis.arrays import is_deleted
from jaxact._src.errors.hooks import interception
from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.errors.report.origin import BEHAVIORS, CATEGORIES, Behavior, Category, Effect
from jaxact._src.errors.runtime import eager_taint, judging, pending
from jaxact._src.errors.runtime.primitives import boundary_p, report_p
from jaxact._src.errors.runtime.state import Ledger, ThreadState, local


class _Scope:
    """Changes the settings for a block or a function. It can be entered again, from any thread, while it is in use."""

    def __init__(self, changes: dict[str, bool], *, collects: bool) -> None:
        self._changes = tuple(changes.items())
        self._collects = collects

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        if suspending.can_suspend(function):
            return suspending.scoped(function, lambda *_: self)

        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return function(*args, **kwargs)

        return cast(F, functools.update_wrapper(call, function))

    def __enter__(self) -> None:
        if self._collects:
            interception.install()
        # Outside all checks there is nothing to ignore, and nothing should be compiled again for it.
        applies = self._collects or settings.current().active
        local.state.enter(self._changes if applies else (), collects=self._collects)

    def __exit__(self, kind: Any, raised: BaseException | None, traceback: Any) -> None:
        __tracebackhide__ = True
        state = local.state
        try:
            if self._raises(state):
                _raise(_collected(state, raised, every_task=state.ledger.task is not None), raised)
        finally:
            state.leave()

    def hand_out(self, value: Any, *, is_last: bool) -> None:
        """A generator may never be resumed, so it raises by the time that it yields."""
        if not is_last and self._raises(state := local.state):
            _use_as_results(value, state, None)
            _raise(pending.collect(state, unused=False))

    def _raises(self, state: ThreadState) -> bool:
        return self._collects and state.depth == 1 and jax_internals.outside_transformations()


def _collected(state: ThreadState, raised: BaseException | None, *, every_task: bool = False) -> JaxValueError | None:
    if isinstance(raised, KeyboardInterrupt):
        state.pending.clear()
    error = pending.collect(state, unused=raised is None, every_task=every_task)
    if raised is not None:  # It may be why those results were never used.
        state.ledger.unused.clear()
    return error


def _raise(error: JaxValueError | None, raised: BaseException | None = None) -> None:
    """An exception that is already on its way keeps its type, and gets the report as a note."""
    __tracebackhide__ = True  # For IPython and pytest.
    if error:
        if raised is None or isinstance(raised, SystemExit | GeneratorExit):
            raise error
        raised.add_note(f"Before this, jaxact recorded {full_report(error)}")


def error_checking_behavior(
    all: Behavior | None = None,
    nan: Behavior | None = None,
    divide: Behavior | None = None,
    oob: Behavior | None = None,
    strict: bool | None = None,
    overflow: Behavior | None = None,
) -> _Scope:
    """A context manager and decorator that sets each category to "raise", "warn" or "ignore", in this thread or task.

    Errors are recorded without waiting for the device. `raise_if_error` raises the first, and so does the end of
    the outermost scope. A category overrides `all`, and whatever is left out keeps the enclosing value. With
    `strict=True`, every NaN that is made and every zero divisor is a fault, even if it is discarded or the
    program deals with it.

    >>> import jax.numpy as jnp, jaxact
    >>> with jaxact.error_checking_behavior(all="raise", nan="ignore"):
    ...     first = jnp.arange(3)[7]
    Traceback (most recent call last):
    jaxact.BoundsError: index 7 is out of range for axis 0 with size 3...

    Args:
      all: "raise", "warn" or "ignore", for each category that is not given.
      nan: the same, for NaNs.
      divide: for divisions by zero.
      oob: for indices out of range.
      strict: whether faults that the program discards or deals with count too.
      overflow: for overflows.

    Returns:
      A scope, which may be entered any number of times.

    Raises:
      ValueError: if a setting is none of these.
    """
    given = {"all": all, "nan": nan, "divide": divide, "oob": oob, "overflow": overflow}
    for name, value in given.items():
        if value is not None and not (isinstance(value, str) and value in BEHAVIORS):
            raise ValueError(f"{name} must be {' or '.join(map(repr, BEHAVIORS))}, not {value!r}.")
    if strict not in (None, True, False):
        raise ValueError(f"strict must be True or False, not {strict!r}.")
    return _Scope(settings.changes_for({name: given[name] or all for name in CATEGORIES}, strict), collects=True)


@overload
def ignore[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def ignore(*categories: Category) -> _Scope: ...
def ignore(*categories: Any) -> Any:
    """A context manager and decorator that exempts code from the checks named, or from all of them.

    A NaN that is made inside is not an error later either.

    >>> import jax.numpy as jnp, jaxact
    >>> @jaxact.checked
    ... def logs(x):
    ...     with jaxact.ignore("nan"):
    ...         return jnp.log(x)
    >>> logs(jnp.array([1.0, -1.0]))
    Array([ 0., nan], dtype=float32)

    Args:
      *categories: any of "nan", "divide", "oob" and "overflow". Or one function, for a bare `@ignore`.

    Returns:
      A scope, or that function inside one.

    Raises:
      ValueError: if there is no such category.
    """
    if len(categories) == 1 and callable(categories[0]):
        return ignore()(categories[0])
    for category in categories:
        _check_category(category)
    return _Scope(dict.fromkeys(categories or CATEGORIES, False), collects=False)


def checked[F: Callable[..., Any]](function: F) -> F:
    """`function` with every check on. A call raises its first error by the time that it returns.

    >>> import jax, jax.numpy as jnp, jaxact
    >>> mean = jaxact.checked(jax.jit(lambda total, count: total // count))
    >>> mean(jnp.array([6, 4]), jnp.array([3, 0]))
    Traceback (most recent call last):
    jaxact.DivideError: 4 / 0 divided by zero...

    Args:
      function: jitted or not. It may be a generator or a coroutine.

    Returns:
      A function with the same signature, which raises `JaxValueError` and may be transformed.

    Raises:
      TypeError: if `function` cannot be called.
    """
    if not callable(function):
        raise TypeError(f"checked takes a function, not {function!r}.")
    interception.install()
    name, is_jitted = getattr(function, "__name__", type(function).__name__), isinstance(function, jax.stages.Wrapped)
    if not is_jitted and suspending.can_suspend(function):
        return suspending.scoped(function, functools.partial(_CheckedCall, function, name, False))

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with (scope := _CheckedCall(function, name, is_jitted, args, kwargs)):
            if jax_internals.outside_transformations():
                outputs = function(*args, **kwargs)
            else:
                args, kwargs = _crossing((args, kwargs), name, outward=False)
                outputs = _crossing(function(*args, **kwargs), name, outward=True)
            scope.hand_out(outputs, is_last=True)
        return outputs

    return cast(F, functools.update_wrapper(call, function, updated=()))


class _CheckedCall:
    __slots__ = ("_call", "_given", "_ledger", "_name")

    def __init__(self, function: Callable[..., Any], name: str, is_jitted: bool, args: Any, kwargs: Any) -> None:
        self._name, self._call = name, (args, kwargs)
        self._ledger = Ledger(functools.partial(_names_in, function, args, kwargs), is_jitted)
        # A Python function may put new arrays into its arguments, as Flax NNX does.
        self._given = None if is_jitted else _flattened(self._call)

    def __enter__(self) -> None:
        local.state.enter(settings.ALL_ON, ledger=self._ledger)

    def __exit__(self, kind: Any, raised: BaseException | None, traceback: Any) -> None:
        __tracebackhide__ = True
        state = local.state
        try:
            if raised is not None:
                _raise(self._with_arguments(_collected(state, raised, every_task=True)), raised)
        finally:
            state.leave()

    def hand_out(self, value: Any, *, is_last: bool) -> None:
        __tracebackhide__ = True
        state, own = local.state, self._ledger
        if state.pending or eager_taint.marks or own.error or own.of_tasks:
            _use_as_results(value, state, self._name)
            if is_last:
                judging.report_stored(own, self._name)
            _raise(self._with_arguments(pending.collect(state, unused=False, every_task=is_last)))

    def _with_arguments(self, error: JaxValueError | None) -> JaxValueError | None:
        if error and (given := self._given or _flattened(self._call)):
            leaves, tree = given
            alive = [error._restored.get(id(leaf), leaf) if is_deleted(leaf) else leaf for leaf in leaves]
            now = (_flattened(self._call) or ((), None))[0]
            is_intact = len(now) == len(alive) and all(map(operator.is_, now, alive))
            error.arguments, error.keywords = self._call if is_intact else tree.unflatten(alive)
        return error


def _flattened(call: Any) -> tuple[list[Any], Any] | None:
    try:
        return jax.tree.flatten(call)
    except (TypeError, ValueError):  # A dictionary whose keys cannot be sorted.
        return None


def _use_as_results(value: Any, state: ThreadState, function: str | None) -> None:
    pending.judge_first(state, len(state.pending))
    for path, leaf in _spoilt_leaves(value):
        pending.reach(leaf, Effect("output", f"result{jax.tree_util.keystr(path)}" if path else "", function))


def _spoilt_leaves(tree: Any) -> list[tuple[Any, Any]]:
    """Paths and leaves, with the earliest fault first."""
    marks = eager_taint.marks
    marked = [
        (pair, marks[id(pair[1])])
        for pair in (jax.tree.leaves_with_path(tree) if marks else ())
        if id(pair[1]) in marks
    ]
    found = [(spoilt, pair) for pair, output in marked if (spoilt := judging.spoilt_in(output)) and spoilt.is_fault]
    return [pair for _, pair in sorted(found, key=lambda entry: judging.earliness(entry[0]), reverse=True)]


def _crossing(tree: Any, function: str, *, outward: bool) -> Any:
    """Arguments that hold no tracer are left as the objects that they are, for a function that changes them."""

    def is_traced_array(leaf: Any) -> bool:
        return isinstance(leaf, jax.core.Tracer) and isinstance(jax.typeof(leaf), jax.core.ShapedArray)

    def cross(part: Any) -> Any:
        if not any(map(is_traced_array, jax.tree.leaves(part))):
            return part
        bind = functools.partial(boundary_p.bind, outward=outward, function=function)
        return jax.tree.map(lambda leaf: bind(leaf) if is_traced_array(leaf) else leaf, part)

    return cross(tree) if outward else ([*map(cross, tree[0])], {key: cross(part) for key, part in tree[1].items()})


def _names_in(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[int, str]:
    """The name that each array has among the arguments of a call, by its id."""
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {}
    leaves = [(name, *pair) for name, value in arguments.items() for pair in jax.tree.leaves_with_path(value)]
    return {id(leaf): f"argument {name}{jax.tree_util.keystr(path)}" for name, path, leaf in reversed(leaves)}


def set_error_if(predicate: ArrayLike, message: str, category: Category | None = None) -> None:
    """Records an error if any element of `predicate` is true, in eager or traced code, without waiting for it.

    With a `category`, it does so only where that category is on, and the error is of that category's class.

    >>> import jax, jax.numpy as jnp, jaxact
    >>> @jax.jit
    ... def withdraw(balance, amount):
    ...     jaxact.set_error_if(amount > balance, "overdrawn")
    ...     return balance - amount
    >>> left = withdraw(10, 25)
    >>> jaxact.raise_if_error()
    Traceback (most recent call last):
    jaxact.JaxValueError: overdrawn...

    Args:
      predicate: a boolean or an array of them.
      message: the first line of the report.
      category: "nan", "divide", "oob" or "overflow".

    Raises:
      TypeError: if `message` is not a string.
      ValueError: if there is no such category.
    """
    if not isinstance(message, str):
        raise TypeError(f"message must be a string, not {message!r}. The predicate comes first.")
    if category is not None:
        _check_category(category)
        if not getattr(settings.current(), category):
            return
    interception.install()
    report_p.bind(jnp.asarray(predicate).astype(bool), kind=category or "user", message=message, imported=None)


def raise_if_error() -> None:
    """Waits for this thread's calls, then raises and clears the first error that they recorded, if any.

    >>> import jaxact
    >>> jaxact.raise_if_error()

    Raises:
      JaxValueError: the first error.
      ValueError: under `jit` or another transformation.
    """
    if not jax_internals.outside_transformations():
        raise ValueError(
            "raise_if_error() cannot run under jit, grad, vmap or another transformation, "
            "where the values are not known yet. Call it after the transformed function returns."
        )
    _raise(pending.collect(local.state))


def _check_category(category: Any) -> None:
    if not (isinstance(category, str) and category in CATEGORIES):
        raise ValueError(f"A category is one of {', '.join(map(repr, CATEGORIES))}, not {category!r}.")
