"""A call that was dispatched, with all that is needed to make a record of it if that proves necessary."""

import dataclasses
import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxact._src.compat import host_copies, jax_internals, jaxpr_internals
from jaxact._src.compat.host_copies import Copies
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.arrays import is_deleted
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.diagnose.record import Function, Record, Spoilt
from jaxact._src.errors.passes import codes, host_tests, saving, screen
from jaxact._src.errors.passes.screen import SAW_INFINITY, SAW_OVERFLOW, Trace
from jaxact._src.errors.report import progress
from jaxact._src.errors.report.origin import Source
from jaxact._src.errors.report.warning import Handled
from jaxact._src.errors.runtime import donors
from jaxact._src.errors.runtime.program import Program
from jaxact._src.errors.runtime.state import Ledger
from jaxact._src.rewrite.builder import type_of
from jaxact._src.source import provenance
from jaxact._src.source.frames import frames_of

# A Python function, and the structure and leaves of the `(args, kwargs)` that it was given.
type PythonCall = tuple[Any, Any, list[Any]]
type Output = tuple[Call, int]

_WORD = (1 << 32) - 1
_RECENT_CALLS = 6
_serials = itertools.count()


class Fate(NamedTuple):
    """What later eager operations did with the values that a call spoilt."""

    met_a_where: bool = False
    tested: int = 0  # The serial of the latest test for NaN.

    def merged(self, later: "Fate") -> "Fate":
        return Fate(self.met_a_where or later.met_a_where, later.tested or self.tested)


_UNKNOWN = Fate()


@dataclasses.dataclass(slots=True)
class Afterword:
    """What a report uses of a call beyond its record."""

    python: PythonCall | None = None  # For `JaxValueError.replay`.
    fate: Fate = _UNKNOWN
    rejection: Handled | None = None  # What a later eager `where` made of it.
    restored: Mapping[int, Any] = dataclasses.field(default_factory=dict)  # Arguments, by the id of the one given.
    counted: set[Any] = dataclasses.field(default_factory=set)  # The sites that this call was counted at.
    settled: dict[Function, Mapping[int, Spoilt]] = dataclasses.field(default_factory=dict)  # See `settling`.


afterwords: weakref.WeakKeyDictionary[Record, Afterword] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(eq=False, slots=True)
class Call:
    """It is pending until it `is_judged`, and then deferred if `spoilt` is still None."""

    program: Program
    args: Sequence[Any]
    outputs: Sequence[Any]
    status: Sequence[Any]  # See `Program.status_in`.
    python: PythonCall | None
    ledger: Ledger
    scoped: bool
    number: int
    serial: int
    context: Any  # Of the equation being evaluated, if any.
    traceback: Any
    lock: Any
    # These are by the position of an argument.
    inherited: Mapping[int, Output]
    infinities: Mapping[int, Callable[[], Source]]
    ids: Sequence[int] | None = None  # Of the arguments that were given, once some are replaced.

    is_protected: bool = False
    is_judged: bool = False
    flag: int = 0
    known_faults: Collection[Any] = ()  # The sites of those that its program counted.
    copies: Mapping[Any, Copies] | None = None  # What each device handed to the host.
    spoilt: Mapping[int, Spoilt] | None = None  # By the position of an output.
    trace: Trace = Trace.NAN  # Of whatever is spoilt in its outputs.
    deferred_count: int = 0  # Of the calls that lead to it, itself included...
    deferred_bytes: float = 0  # ...and of their arguments.
    marked: dict[int, weakref.ref[Any]] | None = None  # The arrays that are marked as its outputs, by id.
    fate: Fate = _UNKNOWN
    used: frozenset[int] = frozenset()  # The outputs that something has used.

    @classmethod
    def now(
        cls, program: Program, args: Sequence[Any], outputs: Sequence[Any], status: Any, python: Any, state: Any
    ) -> "Call":
        numbers = program.count_call(outputs), codes.INHERITED_TOP - 2 * next(_serials) % (codes.TICKS // 2)
        place = jax_internals.source_context.context, jaxpr_internals.Traceback.get_traceback()
        scope = state.own_ledger(), state.depth > 0
        return cls(program, args, outputs, status, python, *scope, *numbers, *place, threading.Lock(), {}, {})

    @property
    def is_finished(self) -> bool:
        return not self.status or self.status[-1].is_ready()

    @property
    def may_have_overflowed(self) -> bool:
        is_new = self.flag == SAW_INFINITY and not self.infinities and bool(self.program.function.overflows.floats)
        return self.flag == SAW_OVERFLOW or (is_new and self.program.can_overflow)

    @property
    def is_flagged(self) -> bool:
        return self.flag >= codes.FAULT or (self.flag != 0 and self.may_have_overflowed)

    @property
    def transformations(self) -> frozenset[str]:
        return provenance.transformations([self.context.name_stack])

    def read_status(self) -> None:
        """Waits for the call."""
        arrays, self.status = self.status, ()
        if arrays and self.program.host_tests:
            self.flag = host_tests.flag_of(self.program.host_tests, arrays)
        elif arrays:
            [status] = arrays
            bits = jax_internals.read_bits(status)
            self.flag = bits & _WORD
            if counts := bits >> 32 * (1 + self.program.has_ticket):
                counted = enumerate(self.program.counted)
                self.known_faults = {exemption.counted_as for i, exemption in counted if counts >> 32 * i & _WORD}
            if self.program.has_ticket and (bits >> 32 & _WORD or len(status.sharding.device_set) > 1):
                shards = jax_internals.local_shards(status)
                tickets = {shard.device: jax_internals.read_bits(shard) >> 32 & _WORD for shard in shards}
                taken = {ticket: host_copies.take(ticket) for ticket in set(tickets.values())}
                devices = jax_internals.devices_in_order(status.sharding)
                self.copies = {device: taken.get(tickets.get(device, 0), {}) for device in devices}

    def release(self) -> None:
        self.args = self.outputs = ()
        self.python = self.copies = self.ids = None
        self.inherited, self.infinities = {}, {}

    def at_risk(self) -> list[int]:
        """The arguments that a later call may donate, unless the program saves them itself."""
        program = self.program
        candidates = enumerate(self.args if donors.types else ())
        arrays = (i for i, arg in candidates if i not in program.saved and isinstance(arg, jax.Array))
        return [i for i in arrays if donors.may_be_donated(program.inputs[i].aval)]

    def protect(self, positions: Sequence[int]) -> None:
        """Copies these arguments, and those of NumPy's, whose buffers the caller may use again."""
        args = self.args
        changed = {i: jax_internals.copy_on_device(args[i]) for i in positions if not is_deleted(args[i])}
        if not self.is_protected:
            changed |= {i: np.array(arg) for i, arg in enumerate(args) if isinstance(arg, np.ndarray)}
        self.is_protected = True
        if self.status and self.program.host_tests and any(donors.may_be_donated(x) for x in self.status):
            self.status = [*map(jax_internals.copy_on_device, self.status)]
        if changed:
            self.replace_args(changed)

    def replace_args(self, changed: Mapping[int, Any]) -> None:
        given = self.args
        self.ids, self.args = self.ids or [*map(id, given)], [changed.get(i, arg) for i, arg in enumerate(given)]
        if self.python:
            function, tree, leaves = self.python
            replaced = {id(given[i]): new for i, new in changed.items() if i < len(given)}
            self.python = function, tree, [replaced.get(id(leaf), leaf) for leaf in leaves]

    def record(self, inherited: Mapping[int, Spoilt]) -> Record:
        program, flagged = self.program, bool(self.flag)
        if not program.function.analysis.final:  # The record may be kept for as long as the outputs.
            self.protect(self.at_risk())
        has_stand_ins = bool(program.overwritten) and not flagged
        args = self._arguments(self._saved() if flagged else self._stand_ins())
        if args is not None:
            self.replace_args(dict(enumerate(args)))
        names = self.ledger.names()
        results = {key: arrays for copies in (self.copies or {}).values() for key, arrays in copies.items()}
        record = Record(
            program.function,
            self.number,
            self.serial,
            self.flag,
            None if None in results.values() else args,
            {key: arrays for key, arrays in results.items() if key != saving.KEY},
            tuple(frames_of([self.context.traceback, self.traceback])),
            self.transformations,
            inherited,
            {position: source() for position, source in self.infinities.items()},
            {position: names[key] for position, key in enumerate(self.ids or ()) if key in names},
            has_stand_ins,
            self.may_have_overflowed or (program.can_overflow and self._hides_overflows()),
            recent=self._recent(),
            scope=provenance.scopes([self.context.name_stack]),
        )
        python = None if program.refs or has_stand_ins else self.python
        given = enumerate(zip(self.ids or (), args or ()))
        restored = {key: arg for i, (key, arg) in given if i not in program.refs and not has_stand_ins}
        afterwords[record] = Afterword(python, self.fate, restored=restored, counted=set(self.known_faults))
        return record

    def _hides_overflows(self) -> bool:
        """A NaN outranks them in the flag, and an infinite quotient may be one."""
        function = self.program.function
        if (event := screen.flagged_event(self.flag, len(function.analysis.graph.ops))) is None:
            return False
        if event.kind is codes.EventKind.NAN:  # One eager operation that makes a NaN is not looked at twice.
            return not function.is_operation
        hazard = function.analysis.hazards.get(function.analysis.graph.ops[event.op_index])
        return hazard is not None and hazard.category == "divide"

    def _arguments(self, replacements: Mapping[int, Any] | None) -> list[Any] | None:
        if replacements is None:
            return None
        program, args = self.program, [*self.args, *self.program.captured_refs]
        used = program.function.analysis.graph.users
        for position, (arg, var) in enumerate(zip(args, program.inputs)):
            arg = args[position] = jax_internals.ref_buffer(arg) if position in program.refs else arg
            if position in replacements:
                args[position] = _placed_like(replacements[position], arg)
            elif is_deleted(arg) and (var not in used or not operations.size_of(var)):
                args[position] = _filler(var)
        return args

    def _saved(self) -> Mapping[int, Any] | None:
        layout, copies = self.program.layout, self.copies or {}
        if layout is None:
            return {}
        parts = {device: found[saving.KEY] for device, found in copies.items() if saving.KEY in found}
        whole = {device: arrays for device, arrays in parts.items() if arrays is not None}
        return layout.restore(whole, list(copies)) if whole and len(whole) == len(parts) else None

    def _stand_ins(self) -> Mapping[int, Any]:
        """A result of the same type for each donated argument: that is usually the next state."""
        spare = [array for array in self.outputs if not is_deleted(array)]
        found = {}
        for position in (i for i, arg in enumerate(self.args) if i in self.program.overwritten and is_deleted(arg)):
            aval = type_of(self.program.inputs[position])
            match = next((i for i, x in enumerate(spare) if (x.shape, x.dtype) == (aval.shape, aval.dtype)), None)
            found[position] = _filler(self.program.inputs[position]) if match is None else spare.pop(match)
        return found

    def subject(self) -> progress.Subject:
        program, function = self.program, self.program.function
        ops = function.analysis.graph.ops
        event = screen.flagged_event(self.flag, len(ops)) if ops else None
        kind = describe.origin_of(function.analysis, event).kind if event else "overflow" if self.flag else "nan"
        is_swallowed = event is not None and bool(function.analysis.swallowed_operands(ops[event.op_index]))
        is_plain_nan = kind == "nan" and not (
            is_swallowed or program.function.tolerated_outputs or program.tests_for_nan
        )
        is_likely = function.analysis.final and event is not None and (is_plain_nan or kind in ("oob", "user"))
        return progress.Subject(kind, None if function.is_operation else function.name, self.number, is_likely)

    def _recent(self) -> dict[int, tuple[float, ...]]:
        """The scalar outputs of this call and of those just before it."""
        rows = [row for number, row in [*self.program.recent] if number <= self.number][-_RECENT_CALLS:]
        columns = zip(self.program.scalar_outputs, zip(*rows))
        alive = ((position, [x for x in column if not x.is_deleted()]) for position, column in columns)
        return {position: tuple(map(_read_unseen, column)) for position, column in alive if column}


def _read_unseen(scalar: Any) -> float:
    """On jax 0.11, an array that NumPy has looked at can no longer be donated."""
    return float(jax_internals.local_value(jax_internals.copy_on_device(jax_internals.local_shards(scalar)[0])))


def _filler(var: Any) -> Any:
    aval = type_of(var)
    return jax.numpy.ones(aval.shape, aval.dtype) if operations.has_nan(aval.dtype) else jax.numpy.zeros_like(aval)


def _placed_like(array: Any, original: Any) -> Any:
    if isinstance(original, jax.Array) and original.committed and original.sharding != array.sharding:
        return jax.device_put(array, original.sharding)
    return array
