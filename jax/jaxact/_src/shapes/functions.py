"""The public functions on symbolic dimensions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.errors import InconclusiveDimensionOperation

from jaxact._src.compat import shapes_internals
from jaxact._src.shapes.dimension import Dim, Size, adopt, make_size
from jaxact._src.shapes.polynomial import MAX, MIN
from jaxact._src.shapes.scope import SymbolicScope
from jaxact._src.shapes.syntax import Source


def symbolic_shape(
    spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[Any] | None = None,
) -> tuple[Any, ...]:
    """Parses a shape into integers and symbolic dimensions.

    >>> from jaxact.shapes import symbolic_shape
    >>> symbolic_shape("b, 2*(n + 1), n//2, ...", constraints=["n >= 2"], like=(None, None, None, 3))
    (b, 2*n + 2, floordiv(n, 2), 3)

    Args:
      spec: dimensions separated by commas. `_` copies one size from `like`, and `...` the rest. None is `...`.
      constraints: comparisons that the variables meet, for a new scope.
      scope: an existing scope, in place of `constraints`.
      like: the shape that fills the placeholders. A constant in `spec` must match it, unless it has None there.

    Returns:
      An `int` for each constant size, and a dimension for each other.

    Raises:
      ValueError: if some text does not parse or is too large, `like` does not fit, or the constraints clash.
    """
    if scope is None:
        scope = SymbolicScope(constraints)
    elif constraints:
        raise ValueError("Cannot specify both a `scope` and `constraints`: a scope's constraints are fixed.")
    elif not isinstance(scope, SymbolicScope):
        raise TypeError(f"`scope` must be a jaxact.shapes.SymbolicScope, not {type(scope)}.")
    source = Source("..." if spec is None else spec)
    shape: list[Any] = []
    for dimension, index in source.dimensions(scope._reader()):
        if not isinstance(dimension, str):
            size = make_size(dimension, scope)
            if like is not None and isinstance(size, int) and list(like[len(shape) :][:1]) not in ([size], [None]):
                raise source.error(index, f"the size {size} does not match like={like}")
            shape.append(size)
            continue
        if like is None:
            raise source.error(index, f"'{dimension}' needs a `like` shape to copy from")
        end = len(shape) + 1 if dimension == "_" else max(len(shape), len(like))
        sizes = like[len(shape) : end]
        if end > len(like) or any(size is None for size in sizes):
            raise source.error(index, f"like={like} has no size for '{dimension}'")
        shape += sizes
    return tuple(shape)


def max_dim(x: Size, y: Size) -> Size:
    """The larger of two dimensions. Unlike `max`, it needs no decision.

    >>> from jaxact.shapes import max_dim, symbolic_shape
    >>> a, b = symbolic_shape("a, b")
    >>> max_dim(a, b), max_dim(a, a // 2)
    (max(a, b), a)

    Args:
      x: an integer or a dimension.
      y: another.

    Returns:
      One of them if it is proved which, and otherwise `max(x, y)` as a dimension.

    Raises:
      ValueError: if the two are of different scopes.
    """
    if type(x) is Dim:
        return x._extremum(MAX, y)
    return y._extremum(MAX, x) if type(y) is Dim else shapes_internals.max_dim(x, y)


def min_dim(x: Size, y: Size) -> Size:
    """The smaller of two dimensions. Unlike `min`, it needs no decision.

    >>> from jaxact.shapes import min_dim, symbolic_shape
    >>> a, b = symbolic_shape("a, b")
    >>> min_dim(a, b), min_dim(a, a + b)
    (min(a, b), a)

    Args:
      x: an integer or a dimension.
      y: another.

    Returns:
      One of them if it is proved which, and otherwise `min(x, y)` as a dimension.

    Raises:
      ValueError: if the two are of different scopes.
    """
    if type(x) is Dim:
        return x._extremum(MIN, y)
    return y._extremum(MIN, x) if type(y) is Dim else shapes_internals.min_dim(x, y)


def canonicalize_slice(index: slice, size: Size) -> tuple[Size, Size, Size]:
    """The start, step and length of `x[index]`, where `x` has `size` elements. The step's sign must be known.

    >>> from jaxact.shapes import canonicalize_slice, symbolic_shape
    >>> (n,) = symbolic_shape("n", constraints=["n >= 2"])
    >>> canonicalize_slice(slice(1, None, 2), n)
    (1, 2, floordiv(n, 2))

    Args:
      index: a slice of integers and dimensions.
      size: an integer or a dimension.

    Returns:
      The start, the step and the length.

    Raises:
      ValueError: if the step is 0.
      InconclusiveDimensionOperation: if its sign is not known.
    """
    step = 1 if index.step is None else _as_size(index.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    is_forward = step >= 1 or not step <= -1
    first, last = (0, size) if is_forward else (-1, size - 1)

    def position(given: Any, default: Size) -> Size:
        if given is None:
            return default
        given = _as_size(given)
        try:
            return min_dim(given, last) if given >= 0 else max_dim(given + size, first)
        except InconclusiveDimensionOperation:
            is_negative = min_dim(max_dim(-given, 0), 1)
            return min_dim(max_dim(given + is_negative * size, first), last)

    start = position(index.start, first if is_forward else last)
    stop = position(index.stop, last if is_forward else first)
    distance, stride = (stop - start, step) if is_forward else (start - stop, -step)
    return start, step, max_dim(distance + (stride - 1), 0) // stride


def _as_size(value: Any) -> Any:
    return value if isinstance(value, shapes_internals.DimExpr) else operator.index(value)


def export(jitted: Any, **options: Any) -> Callable[..., jax.export.Exported]:
    """`jax.export.export`, with its options. Dimensions made by `jax.export` are replaced by jaxact's.

    >>> import jax, numpy as np
    >>> from jaxact.shapes import export, symbolic_shape
    >>> spec = jax.ShapeDtypeStruct(symbolic_shape("n", constraints=["n >= 5"]), np.float32)
    >>> exported = export(jax.jit(lambda x: x[1:-1][1:-1][::2]))(spec)
    >>> exported.call(np.arange(9, dtype=np.float32))
    Array([2., 4., 6.], dtype=float32)

    Args:
      jitted: the function.
      **options: as for `jax.export.export`.

    Returns:
      A function from the arguments' specs to an ordinary `Exported`.
    """
    exporter = jax.export.export(jitted, **options)

    def export_with_specs(*args: Any, **kwargs: Any) -> jax.export.Exported:
        scopes: dict[Any, SymbolicScope] = {}

        def is_stock(size: Any) -> bool:
            return type(size) is shapes_internals.DimExpr

        def convert(leaf: Any) -> Any:
            if is_stock(leaf):
                scope = leaf.scope
                if not isinstance(scope, SymbolicScope) and scope not in scopes:
                    scopes[scope] = SymbolicScope(shapes_internals.constraint_texts(scope))
                return adopt(leaf, scopes.get(scope, scope))
            if isinstance(leaf, jax.ShapeDtypeStruct | jax.core.ShapedArray) and any(map(is_stock, leaf.shape)):
                return leaf.update(shape=tuple(map(convert, leaf.shape)))
            return leaf

        if any(convert(leaf) is not leaf for leaf in jax.tree.leaves((args, kwargs))):
            args, kwargs = jax.tree.map(convert, (args, kwargs))
        return exporter(*args, **kwargs)

    return export_with_specs
