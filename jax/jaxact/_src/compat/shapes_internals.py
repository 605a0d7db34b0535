"""The private names of JAX that the symbolic dimensions use."""

import inspect
import os
from typing import Any

from jaxact._src.compat.versions import private_names

with private_names("shapes"):
    from jax._src import core, dtypes, source_info_util
    from jax._src.export import shape_poly, shape_poly_decision
    from jax._src.numpy import einsum

    DimExpr = shape_poly._DimExpr
    DimTerm = shape_poly._DimTerm
    DimFactor = shape_poly._DimFactor
    BoundsPrecision = shape_poly.BoundsPrecision
    Comparator = shape_poly.Comparator
    UnexpectedDimVar = shape_poly.UnexpectedDimVar
    DecisionByElimination = shape_poly_decision._DecisionByElimination
    dim_value_dtype = core.dim_value_dtype
    canonicalize_slice = core.canonicalize_slice
    max_dim = core.max_dim
    min_dim = core.min_dim
    _einsum_handlers = einsum._poly_einsum_handlers


def register_dimension_type(cls: Any) -> None:
    """Enters a subclass of `DimExpr` in the tables that JAX keys by exact type."""
    # JAX's errors are to name the user's line, and none of the class's package or of this file.
    for path in os.path.dirname(inspect.getfile(cls)) + os.sep, __file__:
        source_info_util.register_exclusion(path)
    core.pytype_aval_mappings[cls] = core.pytype_aval_mappings[DimExpr]
    dtypes.register_weak_scalar_type(cls)
    dtypes.python_scalar_types.add(cls)
    dtypes.python_scalar_types_to_dtypes[cls] = dtypes.python_scalar_types_to_dtypes[DimExpr]
    dtypes.register_canonicalize_value_handler(cls, None)
    _einsum_handlers[cls] = _einsum_handlers[DimExpr]


def current_line() -> str:
    """The user's line, as JAX's errors write it."""
    return source_info_util.summarize(source_info_util.current())


def constraint_texts(scope: Any) -> tuple[str, ...]:
    """The constraints of one of JAX's own scopes, as they were written."""
    return tuple(constraint.debug_str for constraint in scope._explicit_constraints)
