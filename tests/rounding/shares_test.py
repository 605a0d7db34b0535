"""The shares predict: of a random float32 program with one line in bfloat16, that line comes first."""

import jax.numpy as jnp
import numpy as np
from absl import flags
from absl.testing import absltest

from jaxact.numerics import rounding_error

COUNT = flags.DEFINE_integer("count", 24, "Programs.")
SEED = flags.DEFINE_integer("first_seed", 0, "That of the first.")

# In `np`, which is NumPy or `jax.numpy`, on two earlier values.
LINES = [
    "{a} + {b}",
    "{a} - 0.7 * {b}",
    "{a} * {b}",
    "{a} / (1.3 + {b} * {b})",
    "np.tanh({a})",
    "np.exp(0.3 * np.sin({a}))",
    "np.log(1.1 + {a} * {a})",
    "np.sqrt(0.1 + np.abs({a}))",
    "{a} @ {b}.T / 4",
    "{a} - {b}.mean(0)",
    "np.cumsum({a}, 1) / 3",
    "np.maximum({a}, 0.2 * {b})",
]


def program(random):
    """Its source, and the number of the line that computes in the type `narrow`."""
    count = int(random.integers(5, 11))
    narrowed, lines = random.integers(count), ["def function(v0, v1):"]
    for i in range(count):
        names = f"v{i + 1}" if random.random() < 0.8 else f"v{random.integers(i + 2)}", f"v{random.integers(i + 2)}"
        a, b = (f"{name}.astype(narrow)" if i == narrowed else name for name in names)
        text = random.choice(LINES).format(a=a, b=b)
        lines.append(f"    v{i + 2} = " + (f"({text}).astype(wide)" if i == narrowed else text))
    return "\n".join([*lines, f"    return v{count + 1}"]), narrowed + 2


def defined(source, **names):
    exec(compile(source, "program.py", "exec"), names)
    return names["function"]


class SharesTest(absltest.TestCase):
    def test_random_programs(self):
        is_first = []
        for seed in range(SEED.value, SEED.value + COUNT.value):
            random = np.random.default_rng(seed)
            (source, line), args = program(random), random.normal(size=(2, 16, 16)).astype(np.float32)
            function = defined(source, np=jnp, narrow=jnp.bfloat16, wide=jnp.float32)
            report = rounding_error(function, *args)

            expected = defined(source, np=np, narrow=float, wide=float)(*args.astype(float))
            error = np.linalg.norm(np.asarray(report.result) - expected) / np.linalg.norm(expected)
            self.assertAlmostEqual(report.relative_error / error, 1, delta=1e-3, msg=source)
            if error > 1e-5:
                is_first.append(report.lines[0].location.line == line)
        print(f"The narrowed line is first in {sum(is_first)} of the {len(is_first)} programs where it matters.")
        self.assertGreater(len(is_first), COUNT.value / 3)
        self.assertGreaterEqual(np.mean(is_first), 0.95)


if __name__ == "__main__":
    absltest.main()
