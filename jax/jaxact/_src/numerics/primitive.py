"""An accurate function as one JAX primitive, so that transformations and run-time checks never see its kernel."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxact._src.numerics import tables
from jaxact._src.numerics.kernels import widened
from jaxact._src.numerics.kernels.floats import from_bits, to_bits

type Kernel = Callable[[Array], Array]
type TangentRule = Callable[[Array, Array, Array], Array]


class Elementwise(Primitive):
    """The function that `definitions` calls `formula`, computed by `kernel` in float32 and float64.

    `tangent(dx, y, x)` is its JVP rule. `on_cpu` is a kernel that may count on subnormals being read as zero.
    """

    def __init__(self, formula: str, kernel: Kernel, tangent: TangentRule, on_cpu: Kernel | None = None) -> None:
        super().__init__(f"accurate_{formula}")
        self._formula = formula
        self._kernel, self._cpu_kernel = kernel, on_cpu or kernel
        self.def_impl(functools.partial(xla.apply_primitive, self))
        self.def_effectful_abstract_eval(functools.partial(lax.exp_p.abstract_eval, accuracy=None))
        ad.defjvp2(self, tangent)
        batching.defvectorized(self)
        mlir.register_lowering(self, mlir.lower_fun(self._compute, multiple_results=False))
        for platform, rule in ("cpu", self._compute_on_cpu), ("gpu", self._compute_on_gpu):
            mlir.register_lowering(self, mlir.lower_fun(rule, multiple_results=False), platform=platform)

    def __call__(self, x: Array) -> Array:
        return self.bind(x)

    def _compute(self, x: Array) -> Array:
        return in_float32_or_wider(self._kernel, x)

    def _compute_on_gpu(self, x: Array) -> Array:
        return tables.look_up(self._formula, x) if x.dtype.itemsize < 4 else self._kernel(x)

    def _compute_on_cpu(self, x: Array) -> Array:
        if x.dtype.itemsize < 4:
            return tables.look_up(self._formula, x)
        if x.dtype == np.float32 and (plain := widened.KERNELS.get(self._formula)):
            with jax.enable_x64():
                return _as_one_operation(plain(x.astype(np.float64)).astype(np.float32))
        return _as_one_operation(self._cpu_kernel(x))


def _as_one_operation(y: Array) -> Array:
    """`y`, such that XLA's CPU compiler handles the kernel behind it as it does one of its own functions.

    A kernel is all cheap operations, which XLA would copy into every consumer. It never copies a division; this one is
    by a 1 that only LLVM recognises, and so costs nothing. Then `reduce_precision`, which changes nothing either, keeps
    a following reduction from pulling part of the kernel into a library call.
    """
    one, info = to_bits(jnp.ones_like(y)), jnp.finfo(y.dtype)
    return lax.reduce_precision(y / from_bits((to_bits(y) | one) & one), info.nexp, info.nmant)


def in_float32_or_wider(function: Kernel, x: Array) -> Array:
    return function(x.astype(np.float32)).astype(x.dtype) if x.dtype.itemsize < 4 else function(x)
