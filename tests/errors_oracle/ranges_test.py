"""Every value of a random program is within the range that was worked out for it."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from jaxact._src.errors.analysis.ranges import Ranges
from jaxact._src.rewrite import walk
from tests.errors_oracle import extremes

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)  # Those of LLVM, which take most of the time.

FLOATS = ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint32", "int64")
PROGRAMS = 12
SIZE = 160  # More than an int8 can count.

# Each takes three arrays of one type, and gives another like them.
ARITHMETIC = {
    "add": lambda x, y, z: lax.add(x, y),
    "sub": lambda x, y, z: lax.sub(x, y),
    "mul": lambda x, y, z: lax.mul(x, y),
    "div": lambda x, y, z: lax.div(x, y),
    "rem": lambda x, y, z: lax.rem(x, y),
    "max": lambda x, y, z: lax.max(x, y),
    "min": lambda x, y, z: lax.min(x, y),
    "neg": lambda x, y, z: lax.neg(x),
    "abs": lambda x, y, z: jnp.abs(x),
    "square": lambda x, y, z: lax.square(x),
    "self_product": lambda x, y, z: lax.mul(x, x),
    "clamp": lax.clamp,
    "select": lambda x, y, z: lax.select(lax.lt(x, y), y, z),
    "less": lambda x, y, z: lax.lt(x, y).astype(x.dtype),
    "sum": lambda x, y, z: lax.broadcast(lax.reduce_sum(x, [0]), x.shape),
    "iota": lambda x, y, z: lax.iota(x.dtype, SIZE),
    "argmax": lambda x, y, z: lax.broadcast(lax.argmax(x, 0, np.int32), x.shape).astype(x.dtype),
    "pad": lambda x, y, z: lax.pad(x, y[0], [(-1, 1, 0)]),
}
TRANSCENDENTAL = {
    name: lambda x, y, z, name=name: getattr(lax, name)(x)
    for name in ("cos", "erf", "exp", "logistic", "sin", "sqrt", "tanh")
}


def conversions(dtype):
    """There and back, since every value of a program has one type."""
    others = ("bool", "float8_e4m3fn", "float16", "float32", "int8", "int64")
    return {f"via {to}": lambda x, y, z, to=to: x.astype(to).astype(dtype) for to in others if to != dtype}


def random_program(rng, dtype, steps):
    """A function that returns all its values, and a line of text for each of them."""
    values = np.sort(extremes.values(np.dtype(dtype)))
    constants = []
    for _ in range(4):
        start = rng.randrange(len(values))
        constants.append(np.array(rng.choices(values[start : start + rng.choice([1, 2, 3, 8])], k=SIZE), dtype))
    table = ARITHMETIC | conversions(dtype) | (TRANSCENDENTAL if dtype in FLOATS else {})
    plan = [(rng.choice(list(table)), rng.choices(range(5 + step), k=3)) for step in range(steps)]

    def program(argument):
        found = [argument, *constants]
        for name, operands in plan:
            found.append(table[name](*(jnp.asarray(found[position]) for position in operands)))
        return found

    return program, ["argument", *["constant"] * 4, *(f"{name} of {operands}" for name, operands in plan)]


def ranges_of_outputs(function, *args):
    graph = walk.flatten(jax.make_jaxpr(function)(*args))
    ranges = Ranges(graph)
    return [ranges[atom] for atom in graph.main.outputs]


def numbers(array):
    """As Python's numbers, which compare a 64-bit integer with a float exactly."""
    array = np.asarray(array)
    return np.unique(array.astype(np.float64) if array.dtype.name in FLOATS else array).tolist()


class RangesTest(parameterized.TestCase):
    def assert_within(self, ranges, results, lines):
        found = [numbers(result) for result in results]
        for position, (bounds, values) in enumerate(zip(ranges, found, strict=True)):
            if not all(bounds.nan if x != x else bounds.low <= x <= bounds.high for x in values):
                listing = (f"{i}: {lines[i]}, {ranges[i]}, is {found[i]}" for i in range(position + 1))
                self.fail("\n".join(["The last value is outside its range.", *listing]))

    @parameterized.parameters(*FLOATS, *INTEGERS)
    def test_random_programs(self, dtype):
        rng, informative = random.Random(dtype), 0
        anything = [*extremes.values(np.dtype(dtype)), *[np.nan] * (dtype in FLOATS)]
        argument = np.array(rng.choices(anything, k=SIZE), dtype)
        for _ in range(PROGRAMS):
            program, lines = random_program(rng, dtype, steps=12)
            ranges = ranges_of_outputs(program, argument)
            self.assert_within(ranges, program(argument), lines)
            informative += sum(bounds != ranges[0] for bounds in ranges[5:])
        if not dtype.startswith("float8"):  # Little is claimed for these.
            self.assertGreater(informative, 3 * PROGRAMS)

    @parameterized.product(dtype=["int8", "uint8"], start=[0, 100], step=[-1, 9], length=[4, 200])
    def test_loop_counters(self, dtype, start, step, length):
        def counts():
            first, stride = np.array([start, step]).astype(dtype)
            return lax.scan(lambda count, _: (count + stride, count), first, length=length)

        self.assert_within(ranges_of_outputs(counts), counts(), ["last count", "counts"])


if __name__ == "__main__":
    absltest.main()
