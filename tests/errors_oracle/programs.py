"""Random programs, as source text with one operation a line, and their evaluation by the reference."""

import dataclasses
import functools
import itertools

import numpy as np

from tests.errors_oracle import catalog
from tests.errors_oracle.constructs import CONSTRUCTS
from tests.errors_oracle.reference import SIZE, Site, Value

PARAMETERS = {"x": "f1", "y": "f1", "mask": "f1", "scale": "f0", "matrix": "f2", "j": "i1", "k": "i1", "n": "i0"}
_DEEPEST = 3


@dataclasses.dataclass(frozen=True)
class Statement:
    line: int
    targets: list[str]
    evaluate: object
    operands: list[str]
    bodies: list["Function"]


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: list[str]
    statements: list[Statement]
    results: list[str]

    def evaluate(self, enclosing, site, *arguments):
        values = enclosing | dict(zip(self.parameters, arguments, strict=True))
        for statement in self.statements:
            results = statement.evaluate(
                dataclasses.replace(site, line=statement.line),
                *(values[name] for name in statement.operands),
                *(functools.partial(body.evaluate, values) for body in statement.bodies),
            )
            values.update(zip(statement.targets, results if statement.bodies else [results], strict=True))
        return [values[name] for name in self.results]


@dataclasses.dataclass(frozen=True)
class Outcome:
    outputs: list[np.ndarray]
    made: frozenset  # Every fault that happened.
    reached: frozenset  # Those that the outputs depend on.


@dataclasses.dataclass(frozen=True)
class Program:
    source: str
    main: Function
    arguments: list[np.ndarray]

    def outcome(self, float_type=np.float32):
        site = Site(set())
        arguments = (Value(x.astype(float_type) if x.dtype.kind == "f" else x) for x in self.arguments)
        with np.errstate(all="ignore"):
            outputs = self.main.evaluate({}, site, *arguments)
        reached = frozenset().union(*(output.all_faults() for output in outputs))
        return Outcome([output.data for output in outputs], frozenset(site.made), reached)


def random_program(rng, *, eager):
    """An eager program leaves no value unused and jits no function, since a fault in either result would count."""
    writer = _Writer(rng, eager)
    main = writer.function("main", PARAMETERS, None, {}, depth=0)
    return Program("\n".join(writer.lines) + "\n", main, random_arguments(rng))


def random_arguments(rng):
    def array(choices, rank, dtype=np.float32):
        return np.array(rng.choices(choices, k=SIZE**rank), dtype).reshape((SIZE,) * rank)

    positive, signed = np.arange(1, 16) / 16, np.arange(-20, 28) / 16
    floats = [array(positive, 1), array(signed, 1), array([0, 1, 1], 1), array(signed, 0), array(positive, 2)]
    integers = rng.choice([range(1, 3), range(-4, 4), range(-6, 7)])
    return [*floats, *(array(integers, rank, np.int32) for rank in (1, 1, 0))]


@dataclasses.dataclass
class _Scope:
    depth: int
    types: dict[str, str]
    unused: list[str]
    statements: list[Statement] = dataclasses.field(default_factory=list)


class _Writer:
    def __init__(self, rng, eager):
        self.rng = rng
        self.eager = eager
        self.constructs = [construct for construct in CONSTRUCTS if not (eager and construct.name == "jit")]
        self.lines = ["import jax", "import jax.numpy as jnp", "from jax import lax"]
        self.numbers = itertools.count()

    def function(self, name, parameters, result_types, visible, depth):
        """Without `result_types`, it returns every value that nothing has used."""
        self.write(depth - 1, f"def {name}({', '.join(parameters)}):")
        scope = _Scope(depth, visible | parameters, list(parameters) if depth else [])
        for _ in range(self.rng.randint(1, 4) if depth else self.rng.randint(3, 7)):
            chance = self.rng.random()
            if chance < 0.3 / (depth + 1) and depth < _DEEPEST:
                self.construct(scope, self.rng.choice(self.constructs))
            elif chance < 0.55:
                self.risk(scope, self.rng.choice(catalog.RISKY))
            else:
                self.operation(scope, self.rng.choice(catalog.SAFE))
        results = [self.gathered(scope) for _ in result_types] if result_types else scope.unused
        self.write(depth, f"return {', '.join(results)}")
        return Function(name, list(parameters), scope.statements, results)

    def gathered(self, scope):
        """A new vector, which depends on what the scope has left unused, or on some of it."""
        result = self.operation(scope, catalog.SHIFT, [self.pick(scope, "f1")])
        for name in scope.unused[:-1]:
            if self.eager or self.rng.random() < 0.6:
                [join] = (op for op in catalog.JOINS if _fits(scope.types[name], op.signature.split()[1]))
                result = self.operation(scope, join, [result, name])
        scope.unused.remove(result)
        return result

    def risk(self, scope, operation):
        """An operation that can fault, and often a guard that makes it harmless."""
        operands = self.pick_each(scope, operation.signature.split()[:-1])
        result = self.operation(scope, operation, operands)
        is_float, chance = scope.types[result].startswith("f"), self.rng.random()
        if chance < 0.4 and operation.sound_where:
            test, position = operation.sound_where
            guard = self.rng.choice([catalog.DISCARD, catalog.MASK]) if is_float else catalog.DISCARD_INTEGER
            self.operation(scope, guard, [self.operation(scope, test, [operands[position]]), result])
        elif chance < 0.55 and is_float:
            self.operation(scope, self.rng.choice(catalog.HANDLERS), [result])

    def operation(self, scope, operation, operands=None):
        *operand_types, result_type = operation.signature.split()
        operands = operands or self.pick_each(scope, operand_types)
        if len(result_type) == 1:
            result_type += max(scope.types[name][1] for name in operands)
        return self.assign(scope, [result_type], operation, operands, [])[0]

    def construct(self, scope, construct):
        operands = self.pick_each(scope, construct.operands.split())
        bodies = []
        for signature in construct.bodies:
            parameter_types, result_types = (side.split() for side in signature.split("->"))
            parameters = {self.name(wanted): wanted for wanted in parameter_types}
            bodies.append(self.function(self.name("body"), parameters, result_types, scope.types, scope.depth + 1))
        self.assign(scope, construct.results.split(), construct, operands, bodies)

    def assign(self, scope, types, step, operands, bodies):
        targets = [self.name(found) for found in types]
        self.write(scope.depth, f"{', '.join(targets)} = {step.text.format(*operands, *(b.name for b in bodies))}")
        scope.statements.append(Statement(len(self.lines), targets, step.evaluate, operands, bodies))
        scope.types.update(zip(targets, types))
        scope.unused = [name for name in scope.unused if name not in operands] + targets
        return targets

    def pick_each(self, scope, types):
        """Different values, since XLA takes `k // k` to be 1."""
        names = []
        for wanted in types:
            names.append(self.pick(scope, wanted, names))
        return names

    def pick(self, scope, wanted, taken=()):
        visible = [name for name, found in scope.types.items() if _fits(found, wanted) and name not in taken]
        unused = [name for name in scope.unused if name in visible]
        if unused and self.rng.random() < 0.85:
            return unused[-1]
        return self.rng.choice(visible) if visible else self.operation(scope, catalog.POSITIVE)

    def name(self, kind):
        return f"{kind}_{next(self.numbers)}"

    def write(self, depth, text):
        self.lines.append("    " * (depth + 1) + text)


def _fits(found, wanted):
    return found == wanted or (found[0] == wanted and found[1] != "2")
