"""What diagnosis is given: one call, as plain values. A record holds no Python function of the user's, and no frame."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend.core import Var

from jaxact._src.compat.host_copies import Copies
from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.arrays import is_deleted
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.analysis.handling import Handling
from jaxact._src.errors.analysis.overflow import Overflows
from jaxact._src.errors.analysis.settings import Settings
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.passes import codes, screen
from jaxact._src.errors.passes.codes import Event
from jaxact._src.errors.passes.taint import Extent
from jaxact._src.errors.report.origin import Certainty, Origin, Source
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import Frame


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A jitted function, or one eager operation. The final values of its Refs follow its own outputs."""

    name: str
    analysis: Analysis
    jit_params: Mapping[str, Any]
    debug_info: Any
    output_count: int
    is_operation: bool
    x64: bool

    def exempting(self, more: Sequence[Exemption]) -> "Function":
        """The same object each time, since its replays are compiled."""
        if more and (key := tuple(more)) not in self._variants:
            self._variants[key] = dataclasses.replace(self, analysis=self.analysis.exempting(more))
        return self._variants[tuple(more)] if more else self

    @functools.cached_property
    def _variants(self) -> dict[tuple[Exemption, ...], "Function"]:
        return {}

    @functools.cached_property
    def overflows(self) -> Overflows:
        return Overflows(self.analysis)

    @functools.cached_property
    def tolerated_outputs(self) -> Mapping[int, int]:
        """The outputs that can hold NaNs which are no fault, with the code of those."""
        analysis = self.analysis
        sources = {codes.LITERAL: nan_flow.literal_nans(analysis), codes.EXCUSED: nan_flow.excused_nans(analysis)}
        reached = {code: nan_flow.downstream_floats(analysis, found) for code, found in sources.items()}
        outputs = [*enumerate(analysis.graph.main.outputs[: self.output_count * analysis.watches_nan])]
        floats = [(i, atom) for i, atom in outputs if operations.can_be_nan(atom)]
        found = {i: codes.LITERAL for i, atom in floats if operations.is_nan_literal(atom)}
        for code, values in reached.items():
            found |= {i: code for i, atom in floats if isinstance(atom, Var) and atom in values}
        return found

    @functools.cached_property
    def handling(self) -> Handling:
        return Handling(self.analysis)


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    function: Function
    number: int  # Among the calls of that function.
    serial: int  # The code that its faults have in later calls.
    flag: int
    args: Sequence[Any] | None  # None if they were lost.
    callback_results: Copies
    stack: tuple[Frame, ...]
    transformations: frozenset[str]
    # These are by the position of an argument.
    inherited: Mapping[int, "Spoilt"]
    infinities: Mapping[int, Source]
    names: Mapping[int, str]  # In the `checked` function that made the call.
    # The call's own flag was clear, so it saved nothing: its results stand in for the arguments that it overwrote.
    has_stand_ins: bool = False
    may_have_overflowed: bool = False
    scope: tuple[str, ...] = ()  # The `jax.named_scope`s around the call.
    # By the position of a scalar output: its values in the last few calls, oldest first.
    recent: Mapping[int, tuple[float, ...]] = dataclasses.field(default_factory=dict)

    @property
    def can_replay(self) -> bool:
        return self.args is not None and not any(map(is_deleted, self.args))

    @property
    def spans_processes(self) -> bool:
        return not all(getattr(arg, "is_fully_addressable", True) for arg in self.args or ())

    @property
    def ops(self) -> Sequence[Op]:
        return self.function.analysis.graph.ops

    @property
    def flagged(self) -> Event | None:
        return screen.flagged_event(self.flag, len(self.ops))

    @functools.cached_property
    def caller(self) -> Provenance:
        return provenance.provenance(self.stack)

    def event(self, code: int) -> Event:
        return Event.of(code, len(self.ops))


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
    """How a record is run again."""

    record: Record
    extent: Extent = dataclasses.field(default_factory=Extent)
    optimize: bool = True  # Without, XLA compiles sooner, and the program is slower and may round differently.
    clock_start: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Suspect:
    """An event in a call, and what later calls did with the value that it spoilt."""

    replay: Replay
    code: int
    certainty: Certainty = "exact"
    swallowed_by: Source | None = None
    went_backward: bool = False
    is_diagnostic: bool = False  # The program tested for it, and has not computed anything else from it since.
    made_state: int = codes.FOCUS  # The serial of the last call that computed something from it and from other values.

    @property
    def event(self) -> Event:
        return self.replay.record.event(self.code)

    @property
    def op(self) -> Op:
        return self.replay.record.ops[self.event.op_index]

    @property
    def settings(self) -> Settings:
        return self.replay.record.function.analysis.settings(self.op)

    @functools.cached_property
    def outline(self) -> Origin:
        """Its origin, as far as that is known without a replay."""
        return describe.origin_of(self.replay.record.function.analysis, self.event, self.replay.record.stack)


@dataclasses.dataclass(frozen=True, eq=False)
class Spoilt:
    """An output that holds faults which a later call may yet discard, or NaNs that are no fault."""

    top: int  # Its largest code.
    codes: Any = None  # An array of its shape; None if each of its NaNs has the code `top`.
    is_nan: bool = True  # Where the code is `top`.
    suspects: Mapping[int, Suspect] = dataclasses.field(default_factory=dict)  # By serial.
    # The replay that gave the codes, and which output they were. A long history is not kept.
    source: tuple[Replay, int] | None = None
    history_length: int = 0
    history_bytes: float = 0

    @property
    def is_fault(self) -> bool:
        return self.top >= codes.OVERFLOW
