"""Runs the random program of a seed with and without checks, and holds the result to the reference."""

import contextlib
import dataclasses
import functools
import random
import runpy
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jaxact
from jaxact._src.errors.analysis import groups
from jaxact._src.errors.diagnose import search
from jaxact._src.errors.passes.screen import Precision
from jaxact._src.errors.runtime.program import Lessons, Program
from tests.errors_oracle import programs

_CLASSES = {"nan": jaxact.NaNError, "divide": jaxact.DivideError, "oob": jaxact.BoundsError}
_MODES = {
    "jit": jax.jit,
    "eager": lambda function: function,
    "donated": lambda function: jax.jit(function, donate_argnums=range(len(programs.PARAMETERS))),
}
# The lengths have no common factor, so consecutive seeds try every pair.
_MODE_CYCLE = ("jit", "eager", "jit", "donated", "jit")
_PLAN_CYCLE = ("sound", "nan", "harmless", "divide", "oob", "harmless", "late")


@contextlib.contextmanager
def _precise_checks():
    with mock.patch.object(
        Program, "__init__", functools.partialmethod(Program.__init__, lessons=Lessons(Precision.FULL))
    ):
        yield


@contextlib.contextmanager
def _tiny_windows():
    with mock.patch.multiple(search, LONG_PROGRAM=1, SMALLEST_WINDOW=2), mock.patch.object(groups, "GROUP_SIZE", 4):
        yield


# Small programs would never take these, and they may change nothing but the cost.
_COSTLY_PATHS = (_precise_checks, _tiny_windows)


def first_fault(outcome):
    return min((fault for fault in outcome.reached if fault.sure), key=lambda f: (f.time, f.kind), default=None)


def _follows(plan, outcome):
    first = first_fault(outcome)
    if plan in ("sound", "harmless"):
        return not outcome.reached and bool(outcome.made) == (plan == "harmless")
    return first is not None and (any(first.iterations) if plan == "late" else first.kind == plan)


def same_values(these, those):
    return all(np.allclose(x, y, rtol=1e-3, atol=1e-4, equal_nan=True) for x, y in zip(these, those, strict=True))


@dataclasses.dataclass(frozen=True)
class Case:
    mode: str
    program: programs.Program
    outcome: programs.Outcome


def holds_whatever_the_rounding(program, outcome):
    precise = program.outcome(np.float64)
    same_faults = (precise.made, precise.reached) == (outcome.made, outcome.reached)
    return same_faults and same_values(precise.outputs, outcome.outputs)


def planned_programs(seed, *, eager):
    """Yields the programs of a seed that have its planned kind of fault, each with its outcome."""
    rng, plan = random.Random(seed), _PLAN_CYCLE[seed % len(_PLAN_CYCLE)]
    while True:
        program = programs.random_program(rng, eager=eager)
        if _follows(plan, outcome := program.outcome()) and holds_whatever_the_rounding(program, outcome):
            yield program, outcome


def case_of(seed):
    mode = _MODE_CYCLE[seed % len(_MODE_CYCLE)]
    return Case(mode, *next(planned_programs(seed, eager=mode == "eager")))


def listing(program):
    numbered = (f"{number:3} {line}" for number, line in enumerate(program.source.splitlines(), 1))
    return "\n".join([*numbered, f"arguments: {program.arguments}"])


class ComparisonTest(parameterized.TestCase):
    def compare(self, seed):
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        case = case_of(seed)
        if seed % 3:
            self.enterContext(_COSTLY_PATHS[seed % 3 - 1]())
        path = self.create_tempfile(f"program_{seed}.py", case.program.source).full_path
        function = _MODES[case.mode](runpy.run_path(path)["main"])
        context = f"mode: {case.mode}\n{listing(case.program)}"

        def run(function):
            return [np.asarray(x) for x in jax.tree.leaves(function(*map(jnp.array, case.program.arguments)))]

        unchecked = run(function)
        self.assertTrue(same_values(unchecked, case.outcome.outputs), f"The reference has other values.\n{context}")
        first = first_fault(case.outcome)
        try:
            checked = run(jaxact.checked(function))
        except jaxact.JaxValueError as error:
            self.assert_names_first_fault(error, path, case.outcome, f"{error}\nexpected: {first}\n{context}")
        else:
            self.assertIsNone(first, f"A fault was missed.\n{context}")
            self.assertEqual([x.tobytes() for x in checked], [x.tobytes() for x in unchecked], context)

    def assert_names_first_fault(self, error, path, outcome, context):
        first, origin = first_fault(outcome), error.origin
        self.assertIsNotNone(first, f"A false alarm: {context}")
        allowed = [
            (path, fault.line, fault.iterations)
            for fault in outcome.reached
            if fault.time <= first.time and isinstance(error, _CLASSES[fault.kind])
        ]
        self.assertIn((origin.file, origin.line, tuple(i.index for i in origin.iterations)), allowed, context)
