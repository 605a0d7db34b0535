"""The lines whose faults are known: those that were warned of, and those that a rule allows."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.arrays import holds_nan
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.diagnose.record import Record, Suspect
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.report import render
from jaxact._src.errors.report.allow_rules import AllowRule, Place
from jaxact._src.errors.report.origin import Kind, Location, Origin
from jaxact._src.errors.runtime.call import afterwords
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import Frame, Owner, owner_of

type Tolerance = AllowRule | Literal["warn"]


class Site(NamedTuple):
    kind: Kind
    location: Location | None
    library: Location | None

    @classmethod
    def of(cls, origin: Origin) -> "Site":
        return cls(origin.kind, origin.location, origin.library)


@dataclasses.dataclass
class Known:
    rules: Sequence[AllowRule] = ()
    new_warnings: int = 0  # Since `take_counts`.
    matched: set[AllowRule] = dataclasses.field(default_factory=set)
    # By the site of an outline. Explaining may move a fault to another line, or make a NaN of a zero divisor.
    explained: dict[Site, Origin] = dataclasses.field(default_factory=dict)
    # The same for those that were warned of because the program dealt with them.
    handled: dict[Site, Site] = dataclasses.field(default_factory=dict)
    calls: collections.Counter[Site] = dataclasses.field(default_factory=collections.Counter)  # Under "warn".
    # The site that each outline is counted under; None if it only follows from another.
    counted_as: dict[Site, Site | None] = dataclasses.field(default_factory=dict)


known = Known()
on_first_match: Callable[[AllowRule], None] = lambda _: None  # noqa: E731


def forget(rules: Sequence[AllowRule] = ()) -> None:
    global known
    known = Known(rules)


def tolerance_of(suspect: Suspect) -> Tolerance | None:
    if not (known.rules or known.counted_as):
        return None
    return _tolerance_at(suspect, suspect.op, suspect.replay.record.stack)


def _tolerance_at(suspect: Suspect, op: Op, call: Sequence[Frame]) -> Tolerance | None:
    """For a fault like the suspect's, in this operation."""
    if rules := _rules_at(suspect, op, call):
        return rules[0]
    is_warned = Site.of(suspect.outline) in known.counted_as
    return (
        "warn"
        if is_warned and suspect.replay.record.function.analysis.settings(op).warns(_origin_of(suspect).kind)
        else None
    )


def _rules_at(suspect: Suspect, op: Op, call: Sequence[Frame]) -> list[AllowRule]:
    if not known.rules:
        return []
    origin = _origin_of(suspect)
    places: list[Place] = [frame for frame in provenance.stack_of(op, call) if owner_of(frame.file) > Owner.PLUMBING]
    places += filter(None, [origin.location if origin.surfaced_at else None, _known_divisor_behind(origin)])
    return [rule for rule in known.rules if rule.matches({suspect.outline.kind, origin.kind}, places)]


def _origin_of(suspect: Suspect) -> Origin:
    """That of the last fault at its site to be explained."""
    return known.explained.get(Site.of(suspect.outline), suspect.outline)


def allows(origin: Origin) -> bool:
    """For an origin that stands for no operation of this process: that of imported checks, or of the host's data."""
    places = [*filter(None, [origin.library, origin.location]), *origin.callers]
    rules = [rule for rule in known.rules if rule.matches([origin.kind], places)]
    _note_matches(rules)
    return bool(rules)


def _note_matches(rules: Sequence[AllowRule]) -> None:
    for rule in set(rules) - known.matched:
        known.matched.add(rule)
        on_first_match(rule)


def _known_divisor_behind(origin: Origin) -> Location | None:
    """The line of an earlier finding whose infinite quotient this NaN was made from."""
    source = origin.infinity_source
    divisors = (found.location for found in [*known.explained.values()] if found.divides_by_zero)
    return source.location if source and source.location in divisors else None


def note_explained(suspect: Suspect, origin: Origin) -> None:
    if not suspect.op.params.get("imported"):  # One operation stands for every line of an imported function.
        known.explained[Site.of(suspect.outline)] = origin


def start_counting(suspect: Suspect | None, origin: Origin) -> bool:
    """Takes a fault that is set to warn, and says whether its site is news."""
    site, divisor = Site.of(origin), _known_divisor_behind(origin)
    is_consequence = divisor is not None and any(divisor == earlier.location for earlier in [*known.calls])
    is_news = not (is_consequence or site in known.calls)
    if suspect and Site.of(suspect.outline) in known.explained:
        known.counted_as[Site.of(suspect.outline)] = None if is_consequence else site
    if not is_consequence:
        _count(site, suspect.replay.record if suspect else None)
    return is_news


def count(suspect: Suspect, tolerance: Tolerance) -> None:
    if isinstance(tolerance, AllowRule):
        _note_matches(_rules_at(suspect, suspect.op, suspect.replay.record.stack))
    elif site := known.counted_as.get(Site.of(suspect.outline)):
        _count(site, suspect.replay.record)


def _count(site: Site, record: Record | None) -> None:
    """A call counts once."""
    counted = afterwords[record].counted if record else set()
    if site not in counted:
        counted.add(site)
        known.calls[site] += 1


def take_counts() -> list[str]:
    """A line for each site that is set to warn, and has had a fault since this was last asked."""
    calls = known.calls.copy()
    known.calls.subtract(calls)
    known.new_warnings = 0
    return [f"jaxact: {render.tally(site.kind, site.location, count)}" for site, count in calls.items() if count]


def exemption_for(suspect: Suspect, tolerance: Tolerance) -> Exemption:
    """It covers the operations of the suspect's function that are like its own, such as the same in other layers."""
    record, origin = suspect.replay.record, _origin_of(suspect)
    counted_as = known.counted_as.get(Site.of(suspect.outline)) if tolerance == "warn" else None
    if tolerance == "warn" and origin.nan_source and (inputs := frozenset(_arguments_with_its_nan(suspect))):
        return Exemption(inputs=inputs, counted_as=counted_as)

    def lines_of(op: Op) -> tuple[Sequence[Frame], Frame | None]:
        own, library = provenance.locate(provenance.stack_of(op, record.stack))
        return own[:1], library

    lines = lines_of(suspect.op)
    alike = (op for op in record.ops if op.name == suspect.op.name and lines_of(op) == lines)
    ops = frozenset(op for op in alike if _tolerance_at(suspect, op, record.stack) == tolerance)
    kind = suspect.event.kind
    checks = frozenset(op for op in ops if op in record.function.analysis.hazards or op.name == operations.REPORT)
    # A rule for divisions alone leaves the NaN of 0 / 0 to be found, as `ignore` does.
    covers_nans = tolerance == "warn" or "nan" in tolerance.kinds
    makes_nans = (
        kind is EventKind.NAN or (covers_nans and origin.kind == "nan") or operations.fills_with_nan(suspect.op)
    )
    return Exemption(
        nan_makers=ops if makes_nans else frozenset(),
        checks=checks if kind is EventKind.HAZARD else frozenset(),
        overflows=ops if kind is EventKind.OVERFLOW else frozenset(),
        counted_as=counted_as,
        holds_for_any_caller=all(_needs_no_caller(suspect, op, tolerance) for op in ops),
    )


def _needs_no_caller(suspect: Suspect, op: Op, tolerance: Tolerance) -> bool:
    has_a_line = provenance.expression_of(op) is not None
    return has_a_line and _tolerance_at(suspect, op, ()) == tolerance


def _arguments_with_its_nan(suspect: Suspect) -> Iterator[int]:
    """The inputs whose NaNs the operation may have used, and other leaves of the same arguments that hold some."""
    record, analysis = suspect.replay.record, suspect.replay.record.function.analysis
    if not analysis.final:
        return
    others = (i for i in range(len(record.args or ())) if i not in record.inherited and i not in analysis.exempt.inputs)
    holders = [i for i in others if holds_nan((record.args or ())[i])]
    names = dict(enumerate(re.split(r"[.\[]", name)[0] for name in record.function.debug_info.arg_names or ()))
    moves = Flow(analysis.graph, _only_moves, decisions=False).upstream(suspect.op.inputs)
    used = {names.get(i, i) for i in holders if analysis.graph.main.inputs[i] in moves}
    yield from (i for i in holders if names.get(i, i) in used)


def _only_moves(op: Op) -> bool:
    return operations.moved_operands(op) is not None or operations.only_converts(op)
