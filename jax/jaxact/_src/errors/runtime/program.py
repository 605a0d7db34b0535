"""One jitted function with its checks: the program that runs in its place."""

import collections
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var
from jax.sharding import AbstractMesh, NamedSharding

from jaxact._src.compat import jax_files, jax_internals, jaxpr_internals
from jaxact._src.errors.analysis import operations, overwrites, settings
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.analysis.settings import Settings
from jaxact._src.errors.diagnose.record import Function
from jaxact._src.errors.passes import codes, saving
from jaxact._src.errors.passes.base import TICKET, Effects, Pass
from jaxact._src.errors.passes.host_tests import HostTest, host_tests, output_tests
from jaxact._src.errors.passes.saving import SavingScreen
from jaxact._src.errors.passes.screen import Precision, Screen, Trace
from jaxact._src.errors.runtime import donors, sampling
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.rebuild import padded_jit_params
from jaxact._src.rewrite.walk import contains

type Params = dict[str, Any]

_MOST_COPIES = 32
_MOST_SCALARS = 4  # Outputs whose latest values a report can show.

_programs: weakref.WeakKeyDictionary[Jaxpr, dict[Any, "Program | None"]] = weakref.WeakKeyDictionary()
_call_numbers: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))


def program_for(params: Params, types: Sequence[Any], *, direct: bool) -> "Program | None":
    """The checked form of a `jit` with these parameters and `argument_types`; None if nothing asks for checks.

    A call is `direct` if the function itself was called, not `grad` or `vmap` of it.
    """
    jaxpr, ambient = params["jaxpr"], settings.current()
    donors.declare(aval for aval, donated in zip(jaxpr.in_avals, params["donated_invars"]) if donated)
    variants = _programs.setdefault(jaxpr, {})
    shardings = (kind.sharding if kind.sharding and kind.sharding.num_devices > 1 else None for kind in types)
    key = ambient, direct, *(value for name, value in params.items() if name != "jaxpr"), *shardings
    if key not in variants:
        is_wanted = ambient.active or sampling.sampler or contains(jaxpr, _asks_for_checks)
        variants[key] = Program(_Source.of(params, types, ambient, direct)) if is_wanted else None
    program = variants[key]
    return program and program.latest


def forget_programs() -> None:
    """What they learnt may rest on rules that no longer hold."""
    _programs.clear()
    jax.clear_caches()


def _asks_for_checks(eqn: JaxprEqn) -> bool:
    scope = settings.recorded_in(eqn.ctx.xla_metadata) or settings.OFF
    return scope.active or eqn.primitive.name == operations.REPORT


@dataclasses.dataclass(frozen=True)
class _Source:
    """What a program is made from. Holding the jaxpr would keep it, and the program, in `_programs` for ever."""

    function: Function
    types: Sequence[Any]
    in_avals: Sequence[Any]
    refs: Sequence[int]  # Positions among the inputs, which the `captured_refs` follow.
    captured_refs: Sequence[Any]
    # The numbers and scalar outputs of the latest calls, some of which may be pending.
    recent: collections.deque[tuple[int, Any]] = dataclasses.field(default_factory=lambda: collections.deque(maxlen=40))
    calls: list[int] = dataclasses.field(default_factory=lambda: [0])  # How many there were, of this trace alone.

    @classmethod
    def of(cls, params: Params, types: Sequence[Any], ambient: Settings, direct: bool) -> "_Source":
        jaxpr = params["jaxpr"]
        pure, captured = jaxpr_internals.discharge_refs(jaxpr) if jaxpr_internals.uses_refs(jaxpr) else (jaxpr, ())
        refs = [i for i, aval in enumerate(jaxpr.in_avals) if isinstance(aval, jaxpr_internals.AbstractRef)]
        is_operation = jax_files.defines_an_operation(jaxpr.debug_info.func_filename)
        function = Function(
            name=params["name"],
            analysis=Analysis(pure, ambient, final=direct and not is_operation),
            jit_params={name: value for name, value in params.items() if name != "jaxpr"},
            debug_info=jaxpr.debug_info,
            output_count=len(jaxpr.outvars),
            is_operation=is_operation,
            x64=jax.config.jax_enable_x64,
        )
        return cls(function, types, jaxpr.in_avals, [*refs, *range(len(jaxpr.invars), len(pure.invars))], captured)


@dataclasses.dataclass(frozen=True)
class Lessons:
    """What earlier calls showed of a function, so that later ones like them raise no flag."""

    precision: Precision = Precision.NEARBY
    infinite_inputs: frozenset[int] | None = None  # Set once it is known to make deliberate infinities.
    tests_overflow: bool = True  # Off once it has twice shown a harmless one, unless that would be raised.
    exemptions: tuple[Exemption, ...] = ()


_NO_LESSONS = Lessons()


class Program:
    """`params` are those of the `jit` to run. Its results are the function's `outputs`, the inputs that are
    `returned` untouched, and last a status if it `has_status`.

    The status holds the flag, then a ticket (see `host_copies`) if the program can hand anything to the host, and then
    a word for each exemption that is `counted`.
    """

    def __init__(self, source: _Source, lessons: Lessons = _NO_LESSONS) -> None:
        self._source, self.lessons, self.precise = source, lessons, lessons.precision > Precision.NEARBY
        self.function = source.function.exempting(lessons.exemptions)
        self.refs, self.captured_refs = source.refs, source.captured_refs
        self.passes_nans = self.precise or self.function.analysis.exempt.has_nans  # With no flag raised.
        self.is_off_the_host = jax.default_backend() != "cpu"
        self.is_sampled = sampling.sampler is not None and self.function.analysis.final
        self.counted = [exemption for exemption in lessons.exemptions if exemption.counted_as]
        self.known_calls: collections.deque[int] = collections.deque(maxlen=3)  # Replayed only for known faults.
        self._call_numbers, self.recent = _call_numbers[self.function.debug_info.func_src_info], source.recent
        self.successor: Program | None = None
        self.times_awaited = 0
        analysis, count = self.function.analysis, self.function.output_count
        graph = analysis.graph
        self.inputs = graph.main.inputs
        self.input_bytes = sum(map(operations.bytes_of, self.inputs))
        floats = (i for i, x in enumerate(graph.main.outputs[: count * analysis.final]) if _is_float_scalar(x))
        self.scalar_outputs = [*itertools.islice(floats, _MOST_SCALARS)]
        self.can_overflow = lessons.tests_overflow and bool(self.function.overflows)
        self.raises = any(op.name == operations.BOUNDARY for op in graph.ops)

        self._donated = [i for i, flag in enumerate(self.function.jit_params["donated_invars"]) if flag]
        self.returned, self.overwritten, also_saved = self._provide_for_overwriting()
        screen = self._screen(also_saved)
        self.layout = screen.layout if isinstance(screen, SavingScreen) else None
        self.saved = {saved.position for saved in self.layout.plan.inputs} if self.layout else set(self.returned)
        self.tests_every_output = screen.placement.tests_every_output

        rewrite: Pass = screen
        if (
            on_host := not (self.layout or self.passes_nans or self.counted)
            and self._suits_host_tests()
            and host_tests(screen)
        ):
            rewrite = Pass(analysis, Effects.HAPPEN)
            rewrite.run(graph.main)
        else:
            screen.write()
        self.host_tests, self.trace = on_host or (list[HostTest](), screen.trace)
        self.has_ticket = not isinstance(screen.registers[TICKET], Literal)
        status = self._status(screen)
        self.has_status, self.has_flag = bool(status), bool(status or on_host)
        # JAX gives a donated buffer to the first result that fits it. Many copies would slow the compiling.
        lead = len(self.returned) if len(self.returned) > _MOST_COPIES else 0
        self.outputs = slice(lead, lead + count)  # Among the results.
        self.params = self._params(rewrite, status)

    def _provide_for_overwriting(self) -> tuple[list[int], list[int], list[int] | None]:
        """The inputs to return untouched, those that are overwritten, and any others to save with them."""
        graph, donated = self.function.analysis.graph, self._donated
        final_values = graph.main.outputs[self.function.output_count :]
        written = [i for i, value in zip(self.refs, final_values) if value is not self.inputs[i]]
        # A later call may overwrite these. A few small ones are as well copied, if a call is left pending.
        others = [i for i, var in enumerate(self.inputs) if i not in donated and donors.may_be_donated(var.aval)]
        is_heavy = sum(operations.bytes_of(self.inputs[i]) for i in others) > donors.LARGEST_COPY
        if self.refs or (is_heavy and not self.function.is_operation):
            return [], donated + written, [*self.refs, *others]
        if not donated or overwrites.is_cheaper_to_return(graph, donated):
            return donated, [], None
        return [], donated, others

    def _params(self, rewrite: Pass, status: Sequence[Atom]) -> Params:
        count, lead, info = self.function.output_count, self.outputs.start, self.function.debug_info
        outputs = rewrite.outputs_of(rewrite.graph.main)
        returned = [self.inputs[i] for i in self.returned]
        extras = [*returned[lead:], *status]
        checked = rewrite.finish([*returned[:lead], *outputs[:count], *extras, *outputs[count:]])
        if self.refs:
            checked = _with_refs(checked, self._source)
        names = info.result_paths and (*["input"] * lead, *info.result_paths, *["check"] * len(extras))
        params = dict(self.function.jit_params)
        params["out_shardings"] = (jaxpr_internals.UNSPECIFIED,) * lead + params["out_shardings"]
        params["out_layouts"] = (None,) * lead + params["out_layouts"]
        return padded_jit_params(params, checked.replace(debug_info=info._replace(result_paths=names or None)))

    def _screen(self, also_saved: Sequence[int] | None) -> Screen:
        analysis, source, lessons = self.function.analysis, self._source, self.lessons
        options: dict[str, Any] = {"precision": lessons.precision, "counted": self.counted, "mesh": self._mesh()}
        if self.can_overflow:
            tests = self.function.overflows.tests
            options["overflow_tests"] = lambda placement: tests(placement.results, lessons.infinite_inputs)
        if plan := also_saved is not None and overwrites.plan_saving(analysis.graph, self.overwritten, also_saved):
            declared = zip(self.function.jit_params["in_shardings"], source.types)
            shardings = [kind.sharding if own is jaxpr_internals.UNSPECIFIED else own for own, kind in declared]
            shardings += [ref.sharding for ref in self.captured_refs]
            screen: Screen = SavingScreen(analysis, plan, dict(enumerate(shardings)), **options)
        else:
            screen = Screen(analysis, **options)
        return screen

    def _mesh(self) -> AbstractMesh | None:
        """One that spans the devices of a call, if there are several."""
        params = self.function.jit_params
        shardings = [*(kind.sharding for kind in self._source.types), *params["in_shardings"], *params["out_shardings"]]
        meshes = [sharding.mesh for sharding in shardings if isinstance(sharding, NamedSharding)]
        mesh = next((mesh for mesh in (*meshes, params["ctx_mesh"]) if not mesh.empty and mesh.size > 1), None)
        return saving.automatic(mesh) if mesh else None

    def _suits_host_tests(self) -> bool:
        params = self.function.jit_params
        is_placed = any(
            s is not jaxpr_internals.UNSPECIFIED for s in (*params["in_shardings"], *params["out_shardings"])
        )
        is_spread = any(kind.sharding and kind.sharding.num_devices > 1 for kind in self._source.types)
        # Outside a scope, a function that is not known to donate could take an output before it is tested.
        is_watched = self.function.analysis.ambient.active and not self.refs
        return is_watched and not self.is_off_the_host and params["ctx_mesh"].empty and not (is_placed or is_spread)

    def _status(self, screen: Screen) -> list[Atom]:
        if screen.flag is None and not (self.has_ticket or self.counted):
            return []
        words = [screen.flag or codes.constant(0), *[screen.registers[TICKET]] * self.has_ticket]
        words += [screen.registers[exemption] for exemption in self.counted]
        # JAX would give a status the buffer of any donation of its size, and not warn that this is of no use.
        spare = collections.Counter(operations.size_of(self.inputs[i]) for i in self._donated)
        spare -= collections.Counter(map(operations.size_of, screen.graph.main.outputs))
        size = next(size for size in itertools.count(len(words)) if size not in spare)
        return words if size == 1 else [screen.builder.emit(_padded, *words, size=size)]

    def count_call(self, outputs: Sequence[Any]) -> int:
        number = next(self._call_numbers)
        self._source.calls[0] += 1
        if self.scalar_outputs:
            self.recent.append((number, [outputs[position] for position in self.scalar_outputs]))
        return number

    def wanted_next(self) -> int | None:
        """The number of the next call, if the sampler is to see that."""
        number = self._source.calls[0] + 1
        return number if self.is_sampled and sampling.sampler and sampling.sampler.wants(number) else None

    def status_in(self, outputs: Sequence[Any], extras: Sequence[Any]) -> Sequence[Any]:
        """The arrays that the flag is read from."""
        return extras[-1:] if self.has_status else [outputs[test.position] for test in self.host_tests]

    def split(self, results: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The function's outputs, and the other results."""
        return results[self.outputs], [*results[: self.outputs.start], *results[self.outputs.stop :]]

    @property
    def latest(self) -> "Program":
        return self.successor.latest if self.successor else self

    def renew(self, lessons: Lessons) -> "Program":
        """Makes the program that takes this one's place. It knows of every donation so far."""
        with jaxpr_internals.top_level(), jax.enable_x64(self.function.x64):
            self.successor = Program(self._source, lessons)
        return self.successor

    def compile(self) -> None:
        jax_internals.compile_jaxpr(self._source.types, self.params)

    @functools.cached_property
    def moved_outputs(self) -> Sequence[int]:
        """Those that can hold an input's NaN with no flag raised."""
        if self.tests_every_output:
            return ()
        analysis = self.function.analysis
        moves = Flow(analysis.graph, lambda op: operations.moved_operands(op) is not None, decisions=False)
        moved, outputs = moves.downstream(self.inputs), analysis.graph.main.outputs[: self.function.output_count]
        return [
            i
            for i, atom in enumerate(outputs)
            if operations.can_be_nan(atom) and isinstance(atom, Var) and atom in moved
        ]

    @functools.cached_property
    def tests_for_nan(self) -> bool:
        return bool(self.function.handling.nan_tests)

    @functools.cached_property
    def output_tests(self) -> list[HostTest] | None:
        """For a program that moves NaNs to its outputs untested, a way to see that it moved none."""
        is_local = not any(op.name in operations.ACROSS_DEVICES for op in self.function.analysis.graph.ops)
        return output_tests(self.function.analysis) if is_local and self._suits_host_tests() else None

    @functools.cached_property
    def shown_trace(self) -> Trace | None:
        """The faintest trace of a fault in an argument that the program is sure to discard, to flag or to keep."""
        analysis = self.function.analysis
        leaves = [op for op in analysis.graph.ops if not op.bodies]
        watched = all((found := analysis.settings(op)).nan or found.excusing for op in leaves)
        if self.refs or not (watched and analysis.watches_nan) or any(map(operations.is_sink, leaves)):
            return None
        keeps = not analysis.final and all(map(operations.keeps_infinities, analysis.graph.ops))
        return Trace.NOT_FINITE if keeps else Trace.NAN


def _is_float_scalar(atom: Atom) -> bool:
    return operations.can_be_nan(atom) and not type_of(atom).shape and jnp.issubdtype(type_of(atom).dtype, jnp.floating)


def _padded(*words: jax.Array, size: int) -> jax.Array:
    return jnp.stack([*words, *[jnp.uint32(0)] * (size - len(words))])


def _with_refs(pure: Jaxpr, source: _Source) -> Jaxpr:
    """Reads the Refs ahead of a pure program, and writes its last results to them."""
    positions = source.refs

    def run(*given: Any) -> list[Any]:
        args = [*given, *source.captured_refs]
        values = [arg[...] if i in positions else arg for i, arg in enumerate(args)]
        results = jaxpr_internals.call(pure, *values)
        for position, value in zip(positions, results[-len(positions) :]):
            args[position][...] = value
        return [*results[: -len(positions)]]

    with jaxpr_internals.top_level():
        return jax.make_jaxpr(run)(*source.in_avals)
