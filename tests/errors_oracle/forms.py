"""Runs one random program in forms that may change the cost of checking it, but not the answer.

A program is made large by `vmap`: one lane has the drawn arguments, and the others have sound ones. It is made long by
operations before and after it that change no value. Every form also overwrites its arguments and a state, as a
training step does, so that a second run on what a donating call left would find something else.
"""

import dataclasses
import math
import random
import re
import runpy
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxact
from tests.errors_oracle import comparison, programs

_DEVICES = 4
jax.config.update("jax_num_cpu_devices", _DEVICES)

# A lane's arguments take 152 bytes, and its values have 1 to 16 elements.
_SOME_LANES = 1000  # Over 64 KB, with no array over 16,384 elements.
_MANY_LANES = 20_000  # Over 1 MB, with every array over 16,384 elements.
_HEAVY_STATE = 9 << 20  # Elements: over 32 MB.
_DETOUR_ROUNDS = 75  # Of four operations each.


@dataclasses.dataclass(frozen=True)
class Form:
    mode: str  # "jit", "donated" or "eager".
    lanes: int | None = None
    sharded: bool = False
    long: bool = False
    state: int = 8

    @property
    def lane(self):
        """The one with the drawn arguments. It is on the last device, and no other axis is long enough to have it."""
        return self.lanes and self.lanes - 3


def _in_modes(*modes, **fields):
    return tuple(Form(mode, **fields) for mode in modes)


FORMS = (
    *_in_modes("jit", "donated", "eager"),
    *_in_modes("jit", "donated", lanes=_SOME_LANES),
    *_in_modes("jit", "donated", "eager", lanes=_MANY_LANES),
    *_in_modes("jit", "donated", "eager", lanes=_MANY_LANES, sharded=True),
    *_in_modes("jit", "donated", lanes=_MANY_LANES, long=True),
    Form("eager", long=True),
)
HEAVY_FORMS = (
    *_in_modes("jit", "donated", lanes=_MANY_LANES, state=_HEAVY_STATE),
    *_in_modes("jit", "donated", lanes=_MANY_LANES, state=_HEAVY_STATE, sharded=True, long=True),
)


def _draw(seed, most_lines):
    """A program that suits every mode, its outcome, and other arguments with which no fault matters."""
    rng = random.Random(seed)
    for program, outcome in comparison.planned_programs(seed, eager=True):
        if program.source.count("\n") > most_lines:
            continue
        for _ in range(20):
            other = dataclasses.replace(program, arguments=programs.random_arguments(rng))
            if not (found := other.outcome()).reached and comparison.holds_whatever_the_rounding(other, found):
                return program, outcome, other.arguments


def _detour(values, filler):
    """Passes the floats through exact operations, in turn with others on `filler` that could make a NaN and do not."""
    values = list(values)
    floats = [position for position, x in enumerate(values) if x.dtype.kind == "f"]
    for number in range(_DETOUR_ROUNDS):
        filler = jnp.sqrt(filler + 2)
        if floats:
            position = floats[number % len(floats)]
            values[position] = values[position] * 2 * 0.5
    return values, filler


def _step_of(main, form):
    def step(state, arguments):
        inputs, filler = _detour(arguments, state[:8]) if form.long else (arguments, None)
        outputs = jax.tree.leaves((jax.vmap(main) if form.lanes else main)(*inputs))
        outputs, filler = _detour(outputs, filler) if form.long else (outputs, None)
        return outputs, state + 1, [x + 1 for x in arguments], filler

    return step if form.mode == "eager" else jax.jit(step, donate_argnums=(0, 1) if form.mode == "donated" else ())


def _inputs_of(form, drawn, sound):
    def in_lanes(x, others):
        lanes = np.repeat(others[None], form.lanes, 0)
        lanes[form.lane] = x
        return lanes

    return np.ones(form.state, np.float32), list(map(in_lanes, drawn, sound)) if form.lanes else drawn


def _on_devices(inputs, form):
    """Copies, since a donation must not write into the NumPy arrays that the results are compared with."""
    spread = NamedSharding(Mesh(jax.devices()[:_DEVICES], ("lanes",)), PartitionSpec("lanes"))
    return jax.tree.map(lambda x: jnp.copy(jax.device_put(x, spread if form.sharded else None)), inputs)


def _call_checked(step, *inputs):
    return jax.device_get(jaxact.checked(step)(*inputs))


def _call_in_scope(step, *inputs):
    with jaxact.error_checking_behavior(all="raise"):
        return jax.device_get(step(*inputs))


def _origin(error):
    """What all forms agree on. `vmap` changes the name of an operation, and the axes of an element."""
    if error is None:
        return None
    origin = error.origin
    iterations = tuple(iteration.index for iteration in origin.iterations)
    return type(error), origin.file, origin.line, iterations, origin.index and origin.index.value


def _element(error, form):
    return error and tuple("lane" if index == form.lane else index for index in error.origin.element or ())


def _report(error, form):
    """The whole text, but for the numbers of the call and of the lane, and the sizes in shapes that the form sets."""
    text = re.sub(rf"(?<=[\[ ]){form.lane}(?=[,\]])", "lane", str(error))
    text = re.sub(rf"(?<=[\[,]){form.lanes}(?=[,\]])", "lanes", text)
    text = re.sub(rf"(?<=argument state, float32\[){form.state}", "size", text)
    return re.sub(r"call \d+", "call N", text)


class FormsTest(comparison.ComparisonTest):
    def compare_forms(self, seed, forms, most_lines=math.inf):
        """Each form is held to the reference, and to the first form that is like it."""
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        program, outcome, sound = _draw(seed, most_lines)
        path = self.create_tempfile(f"program_{seed}.py", program.source).full_path
        main, call = runpy.run_path(path)["main"], (_call_checked, _call_in_scope)[seed % 2]
        context = f"{call.__name__}\n{comparison.listing(program)}"

        errors = {}
        for form in forms:
            inputs = _inputs_of(form, program.arguments, sound)
            with self.subTest(str(form)):
                try:
                    results = call(_step_of(main, form), *_on_devices(inputs, form))
                except jaxact.JaxValueError as error:
                    errors[form] = error
                    self.assert_names_first_fault(error, path, outcome, f"{error}\n{context}")
                else:
                    errors[form] = None
                    self.assertIsNone(comparison.first_fault(outcome), f"A fault was missed.\n{context}")
                    self.assert_ran_once(form, inputs, results, outcome, context)
                self.assert_agrees(form, errors, context)

    def assert_ran_once(self, form, inputs, results, outcome, context):
        outputs, *overwritten, _ = results
        outputs = [x[form.lane] for x in outputs] if form.lanes else outputs
        self.assertTrue(comparison.same_values(outputs, outcome.outputs), f"The results are wrong.\n{context}")
        for before, after in zip(jax.tree.leaves(inputs), jax.tree.leaves(overwritten), strict=True):
            self.assertTrue(np.array_equal(after, before + 1), f"The state was not advanced once.\n{context}")

    def assert_agrees(self, form, errors, context):
        def assert_same(aspect, likeness):
            other = next(other for other in errors if likeness(other) == likeness(form))
            reports = f"{other}:\n{errors[other]}\n{form}:\n{errors[form]}"
            self.assertEqual(aspect(errors[other], other), aspect(errors[form], form), f"\n{reports}\n{context}")

        assert_same(lambda error, _: _origin(error), likeness=lambda f: True)
        assert_same(_element, likeness=lambda f: bool(f.lanes))
        # Neither donation nor size may change a word.
        assert_same(_report, likeness=lambda f: (bool(f.lanes), f.mode == "eager", f.sharded, f.long))
