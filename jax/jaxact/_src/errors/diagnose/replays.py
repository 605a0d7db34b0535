"""Runs a recorded call again, in one of the forms that `passes` writes. Each is compiled when it is first needed."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors.analysis.check_placement import Placement
from jaxact._src.errors.analysis.overflow import OverflowTests
from jaxact._src.errors.diagnose.record import Function, Record, Replay
from jaxact._src.errors.passes import base, code_ops, codes, recall
from jaxact._src.errors.passes.capture import Capture, Captured
from jaxact._src.errors.passes.infinity import FirstInfinity
from jaxact._src.errors.passes.locate import Locate
from jaxact._src.errors.passes.screen import Screen
from jaxact._src.errors.passes.taint import Summary, Taint
from jaxact._src.errors.report import progress
from jaxact._src.errors.report.progress import Stage
from jaxact._src.rewrite.builder import Atom, bare_var
from jaxact._src.rewrite.rebuild import padded_jit_params
from jaxact._src.rewrite.walk import Op

type _Built = tuple[Jaxpr, Any]  # A program, and how to read its results.

_built: weakref.WeakKeyDictionary[Function, dict[Any, tuple[Any, Any]]] = weakref.WeakKeyDictionary()


def locate(replay: Replay, groups: Sequence[Sequence[Op]], asked: Sequence[Atom]) -> tuple[list[int], list[bool]]:
    """See `Locate`. A function is always given the same groups, and asked about the same outputs."""

    def build() -> _Built:
        search = Locate(replay.record.function.analysis, groups, asked)
        return search.finish([search.first_seen, *search.hold_nan], search.more_inputs), None

    (first_seen, *hold_nan), _ = _run(replay, Stage.LOCATING, None, build)
    return jax_internals.local_value(first_seen).tolist(), [bool(jax_internals.read_bits(x)) for x in hold_nan]


def flag(replay: Replay) -> int:
    """The flag that the call would have had, with the exemptions that its function now has."""
    function = replay.record.function

    def overflow_tests(placement: Placement) -> OverflowTests:
        return function.overflows.tests(placement.results, frozenset() if function.analysis.exempt.overflows else None)

    def build() -> _Built:
        screen = Screen(function.analysis, base.Effects.ARE_RECALLED, overflow_tests=overflow_tests)
        screen.write()
        return screen.finish([screen.flag or codes.constant(0)], [screen.loan, bare_var((), codes.DTYPE)]), None

    [found], _ = _run(replay, Stage.LOOKING_PAST, None, build)
    return jax_internals.read_bits(found)


def taint(
    replay: Replay, question: np.ndarray | None = None, *, serial: int | None = None, given: Mapping[int, Any] = {}
) -> tuple[Summary, list[Any]]:
    """The summary, and each output's marks. Codes that are `given` take the place of those that were inherited."""
    record = replay.record

    def build() -> _Built:
        taint = Taint(record.function.analysis, replay.extent)
        return taint.finish([taint.summary, *taint.marks], taint.more_inputs), None

    inputs = _taint_inputs(replay, code_ops.question() if question is None else question, serial, given)
    (summary, *marks), _ = _run(replay, Stage.FOLLOWING, replay.extent, build, *inputs)
    return Summary.read(jax_internals.local_value(summary)), marks


def capture(replay: Replay, event: codes.Event) -> Captured[Any]:
    build = functools.partial(_build_capture, replay.record, event)
    results, layout = _run(replay, Stage.CAPTURING, (event.op_index, event.kind), build, _word(event.epoch))
    return layout.like(results)


def first_infinity(replay: Replay, event: codes.Event, window: frozenset[Op]) -> int:
    def build() -> _Built:
        search = FirstInfinity(replay.record.function.analysis, replay.record.ops[event.op_index], window)
        return search.finish([search.found], search.more_inputs), None

    [found], _ = _run(replay, Stage.TRACING_INFINITY, (event.op_index, window), build, _word(event.epoch))
    return jax_internals.read_bits(found)


# These give a program, and its inputs after the call's arguments.


def plain_program(record: Record) -> tuple[Jaxpr, list[Any]]:
    """The user's own, less its side effects."""
    plain = base.Pass(record.function.analysis, base.Effects.ARE_RECALLED)
    plain.run(plain.graph.main)
    return plain.finish(plain.graph.main.outputs, [plain.loan]), [_word(0)]


def following_program(replay: Replay, code: int) -> tuple[Jaxpr, list[Any]]:
    """It gives `Taint.answer`, to the question about this code."""
    taint = Taint(replay.record.function.analysis, replay.extent)
    inputs = map(np.asarray, _taint_inputs(replay, code_ops.question(code), None, {}))
    return taint.finish([taint.answer()], taint.more_inputs), [_word(0), _word(replay.clock_start), *inputs]


def capturing_program(replay: Replay, event: codes.Event) -> tuple[Jaxpr, list[Any], Captured[Any]]:
    jaxpr, layout = _build_capture(replay.record, event)
    return jaxpr, [*map(_word, (0, replay.clock_start, event.epoch))], layout


def is_out_of_memory(error: BaseException) -> bool:
    words = ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _word(number: int) -> np.ndarray:
    return np.asarray(number, codes.DTYPE)


def _build_capture(record: Record, event: codes.Event) -> _Built:
    capture = Capture(record.function.analysis, record.ops[event.op_index], event.kind)
    return capture.finish(capture.captured.flat(), capture.more_inputs), capture.captured


def _taint_inputs(replay: Replay, question: np.ndarray, serial: int | None, given: Mapping[int, Any]) -> list[Any]:
    record = replay.record
    marked = [_beside(given.get(i, record.inherited[i].codes), record, i) for i in replay.extent.marked]
    return [*marked, question, _word(record.serial if serial is None else serial)]


def _beside(entry: Any, record: Any, position: int) -> Any:
    """The array that the codes were made for may have been copied to other devices since."""
    arg = record.args[position]
    moved = isinstance(arg, jax.Array) and arg.sharding.device_set != entry.sharding.device_set
    return np.asarray(entry) if moved else entry


def _run(replay: Replay, stage: Stage, key: Any, build: Callable[[], _Built], *more: Any) -> tuple[list[Any], Any]:
    record, function = replay.record, replay.record.function
    built, key = _built.setdefault(function, {}), (stage, key, replay.optimize)
    with jaxpr_internals.top_level(), jax.enable_x64(function.x64), jax.transfer_guard("allow"):
        if key not in built or not function.is_operation:
            progress.begin(stage)
        if key not in built:
            jaxpr, layout = build()
            built[key] = padded_jit_params(_jit_params(replay), jaxpr), layout
        params, layout = built[key]
        with jax.debug_nans(False), jax.debug_infs(False), recall.lending(record.callback_results) as loan:
            results = jax_internals.run_jaxpr(*record.args or (), loan, _word(replay.clock_start), *more, **params)[0]
            return jax.block_until_ready(results), layout


def _jit_params(replay: Replay) -> dict[str, Any]:
    params = replay.record.function.jit_params
    options = dict(params["compiler_options_kvs"]) | ({} if replay.optimize else {"xla_backend_optimization_level": 0})
    unspecified = dict.fromkeys(["in_layouts", "out_shardings", "out_layouts", "donated_invars"], ())
    return {**params, **unspecified, "keep_unused": False, "compiler_options_kvs": tuple(options.items())}
