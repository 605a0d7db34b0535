"""What a set of constraints implies."""

import contextlib
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

from jaxact._src.shapes import limits
from jaxact._src.shapes.algebra import Algebra
from jaxact._src.shapes.limits import Budget, Undecided
from jaxact._src.shapes.polynomial import (
    FLOORDIV,
    MOD,
    ONE,
    VARIABLE,
    Point,
    Poly,
    Term,
    as_constant,
    below,
    shift,
    times,
    variable_part,
    variables_of,
)
from jaxact._src.shapes.reader import Constraint, Reader
from jaxact._src.shapes.search import Relation, find_point
from jaxact._src.shapes.syntax import Source

# How many bits each sample adds to a variable's least value. Where there are two, variables take either.
_SAMPLE_BITS = [(28, 28), (0, 0), (2, 2), (0, 28), (28, 0), (4, 4), (1, 7)]
_LEAST = _SAMPLE_BITS.index((0, 0))
_MAX_REPAIRS = 4
# A move that breaks a constraint is retried at less than this distance, and then ever nearer.
_NEAR = 1021


class Contradiction(Exception):
    """No values meet the constraints."""


class Facts:
    """Answers questions about the polynomials of `algebra`, for variables of at least 1 that meet the constraints."""

    def __init__(self, algebra: Algebra, constraints: Sequence[Constraint], budget: Budget) -> None:
        self.algebra = algebra
        self._relations = [relation for _, relations in constraints for relation in relations]
        self.has_constraints = bool(self._relations)
        self._answers: dict[frozenset[tuple[Term, int]], bool] = {}
        self._samples: dict[int, Point] = {}
        # Whether a constraint says more than that a variable lies in an interval.
        self._is_relational = False
        for relation in self._relations:
            self._learn(relation)
        # Values that meet the constraints, unless the search for them ran out of work.
        self._example = self._easy_example()
        if self._example is None:
            with contextlib.suppress(Undecided):
                self._example = find_point(self._relations, algebra, budget)
                if self._example is None:
                    raise Contradiction

    def clear_caches(self) -> None:
        self._answers.clear()
        self._samples.clear()
        self.algebra.intervals.clear()

    def find_any(self, alternatives: Sequence[Sequence[Relation]], budget: Budget) -> Point | None:
        """As `find`, for any one of some lists of goals. Each has a share of the work, so none can starve the rest."""
        for goals in alternatives:
            if self._example is not None and _all_hold(goals, self._example):
                return self._example
        undecided = None
        for index, goals in enumerate(alternatives):
            first, is_equation = goals[0]
            if not is_equation and self.algebra.intervals.evidently_nonnegative(below(first)):
                continue
            try:
                if (point := budget.share(len(alternatives) - index, partial(self.find, goals))) is not None:
                    return point
            except Undecided as error:
                undecided = error
        if undecided is None:
            return None
        for point in self.samples():
            if any(_all_hold(goals, point) for goals in alternatives):
                return point
        raise undecided

    def find(self, goals: Sequence[Relation], budget: Budget) -> Point | None:
        """A point that meets the constraints and the goals, or None if there is none. Raises `Undecided`."""
        if not self.has_constraints:
            return find_point(goals, self.algebra, budget)
        variables = variables_of(goal.poly for goal in goals)
        connected = self._connected(variables)
        # The constraints that name no other variable are often enough.
        local = [relation for relation, others in connected if others.keys() <= variables.keys()]
        if len(connected) > len(local) + 4:
            with contextlib.suppress(Undecided):
                if budget.share(8, partial(find_point, [*goals, *local], self.algebra)) is None:
                    return None
        point = find_point([*goals, *(relation for relation, _ in connected)], self.algebra, budget)
        if point is not None and len(connected) < len(self._relations):
            if self._example is None:
                raise Undecided("no values were found that meet the constraints")
            for variable in self._relations_of:
                point.setdefault(variable, self._example[variable])
        return point

    def is_nonnegative(self, x: Poly, budget: Budget) -> bool:
        """Whether `x >= 0` is proved."""
        if self.algebra.intervals.evidently_nonnegative(x):
            return True
        if self.intervals_are_exact(x):
            return False
        key = frozenset(x.items())
        if (answer := self._answers.get(key)) is not None:
            return answer
        try:
            answer = all(point.value(x) >= 0 for point in self.samples()) and (
                self.find([Relation(below(x))], budget) is None
            )
        except Undecided:
            return False
        self._answers[key] = answer
        return answer

    def is_zero(self, x: Poly, budget: Budget) -> bool:
        """Whether `x == 0` is proved."""
        if self._example is None or any(point.value(x) for point in self.samples()):
            return False
        return self.is_nonnegative(x, budget) and self.is_nonnegative(times(x, -1), budget)

    def fingerprint(self, x: Poly) -> int:
        """A value of `x`. It is the same for polynomials whose difference `is_zero` proves to be zero."""
        return next(self.samples(), _Sample(self.algebra, 0)).value(x)

    def intervals_are_exact(self, x: Poly) -> bool:
        """Whether `x` reaches both ends of its interval."""
        if self._is_relational:
            return False
        for term in x:  # noqa: SIM110 (this is hot, and a generator is slower)
            if term.op is not VARIABLE and term is not ONE:
                return False
        return True

    def samples(self) -> Iterator[Point]:
        """A few points that meet the constraints, of various sizes. They show most false statements to be false."""
        if self._example is None:
            return
        for index in range(len(_SAMPLE_BITS)):
            if index not in self._samples:
                self._samples[index] = self._sample(index, self._example)
            yield self._samples[index]

    def _easy_example(self) -> Point | None:
        """Starts from the least values, and a few times raises a variable to mend a constraint."""
        raised: dict[Term, int] = {ONE: 1}
        # With no bounds and no multiples every least value is 1, as it is in a plain point.
        is_plain = not (self.algebra.intervals.given or self.algebra.multiples)
        for _ in range(_MAX_REPAIRS):
            point = Point() if is_plain else _Sample(self.algebra, _LEAST)
            point.update(raised)
            for poly, is_equation in self._relations:
                if (value := point.value(poly)) < 0 or (value and is_equation):
                    break
            else:
                return point
            for term, coefficient in poly.items():
                if value < 0 < coefficient and term.op is VARIABLE:
                    stride = self._stride(term)
                    raised[term] = point[term] - value // (coefficient * stride) * stride
                    break
            else:
                break
        return None

    def _stride(self, variable: Term) -> int:
        multiple = self.algebra.multiples.get(variable)
        return max(multiple.values()) if multiple else 1

    def _sample(self, index: int, example: Point) -> Point:
        """Moves the constrained variables away from the example one by one, as far as the constraints allow."""
        sample = _Sample(self.algebra, index)
        if self._is_relational:
            values = {variable: example[variable] for variable in self._relations_of}
            for variable, relations in self._relations_of.items():
                neighbours = {other: values[other] for _, others in relations for other in others}
                stride = self._stride(variable)
                steps = (sample.variable(variable) - values[variable]) // stride
                while steps:
                    moved = Point(neighbours)
                    moved[variable] += steps * stride
                    if moved[variable] >= 1 and all(relation.holds_at(moved) for relation, _ in relations):
                        values[variable] = moved[variable]
                        break
                    steps = int(steps / 3) if abs(steps) < _NEAR else steps % _NEAR
            sample.update(values)
        return sample

    @cached_property
    def _relations_of(self) -> dict[Term, list[tuple[Relation, dict[Term, None]]]]:
        """For each variable, the relations that name it, each with all its variables."""
        index: dict[Term, list[tuple[Relation, dict[Term, None]]]] = {}
        for relation in self._relations:
            entry = relation, variables_of([relation.poly])
            for variable in entry[1]:
                index.setdefault(variable, []).append(entry)
        return index

    def _connected(self, variables: dict[Term, None]) -> list[tuple[Relation, dict[Term, None]]]:
        found = {}
        queue, seen = list(variables), set(variables)
        for variable in queue:
            for entry in self._relations_of.get(variable, ()):
                found[id(entry)] = entry
                queue += [other for other in entry[1] if other not in seen]
                seen.update(entry[1])
        return list(found.values())

    def _learn(self, relation: Relation) -> None:
        """Tells the algebra what a relation says of a single term."""
        if (count := len(relation.poly) - (ONE in relation.poly)) != 1:
            self._is_relational |= count > 1
            return
        ((term, coefficient),) = variable_part(relation.poly).items()
        self._is_relational |= term.op is not VARIABLE
        for sign in (1, -1) if relation.is_equation else (1,):
            bound = sign * relation.poly.get(ONE, 0) // abs(coefficient)
            self.algebra.intervals.narrow(term, (-bound, None) if sign * coefficient > 0 else (None, bound))
        low, high = self.algebra.intervals[term]
        if low is not None and high is not None and low > high:
            raise Contradiction
        if term.op is MOD and low == high == 0:
            self._learn_divisible(*term.operands)

    def _learn_divisible(self, x: Poly, y: Poly) -> None:
        terms, divisor = variable_part(x), as_constant(y)
        variable = next(iter(terms), ONE)
        if divisor and variable.op is VARIABLE and terms == {variable: 1}:
            multiples = self.algebra.multiples
            remainder = -x.get(ONE, 0) % divisor
            if variable in multiples and not remainder and ONE not in multiples[variable]:
                divisor = math.lcm(divisor, *multiples[variable].values())
            multiples[variable] = shift(times(self.algebra.atom(FLOORDIV, terms, {ONE: divisor}), divisor), remainder)


def _all_hold(relations: Iterable[Relation], point: Point) -> bool:
    return all(relation.holds_at(point) for relation in relations)


class _Sample(Point):
    """A point whose variables lie in their intervals, at places that their names decide."""

    def __init__(self, algebra: Algebra, index: int) -> None:
        self._algebra = algebra
        self._index = index

    def variable(self, term: Term) -> int:
        low, high = self._algebra.intervals[term]
        low = low or 1
        if any(bits := _SAMPLE_BITS[self._index]):
            noise = int.from_bytes(hashlib.blake2s(term.name.encode()).digest())
            offset = (noise >> 32 * self._index + 1) % (1 << bits[noise & 1])
            low += offset if high is None else offset % (high - low + 1)
        if multiple := self._algebra.multiples.get(term):
            low += (multiple.get(ONE, 0) - low) % max(multiple.values())
        return low


def assume(constraints: Sequence[Source], budget: Budget) -> Facts:
    """The facts of some constraints, in an algebra of their own. Raises `Contradiction`."""
    algebra = Algebra()
    return Facts(algebra, [*map(Reader(algebra).constraint, constraints)], budget)


def contradiction_error(constraints: Sequence[Source]) -> ValueError:
    """Names constraints that clash. It drops the others in ever smaller groups, for as long as the work lasts."""
    budget = Budget(limits.QUESTION_WORK // 2)
    clash = list(constraints)
    group = len(clash)
    while group > 1 and budget.left > 0:
        group = (group + 1) // 2
        for start in reversed(range(0, len(clash), group)):
            rest = clash[:start] + clash[start + group :]
            try:
                budget.spend(8 * sum(len(source.tokens) for source in rest))
                assume(rest, budget)
            except Contradiction:
                clash = rest
            except Undecided:
                break
    *others, last = (repr(source.text) for source in clash)
    if not others:
        return ValueError(f"Unsatisfiable constraint: {last} is contradictory for integers of at least 1.")
    clashing = f"{', '.join(others)} and {last}"
    return ValueError(f"Unsatisfiable constraints: {clashing} contradict each other, for integers of at least 1.")
