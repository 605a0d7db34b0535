"""Looks past the known faults in a call. A replay finds only the earliest, so each is exempted and it is run again."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from jaxact._src.errors.analysis.arrays import holds_nan
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.diagnose.findings import Diagnosis, Finding, diagnose, finding_in, with_a_new_flag
from jaxact._src.errors.diagnose.record import Record, Spoilt
from jaxact._src.errors.passes import codes
from jaxact._src.errors.runtime import sites
from jaxact._src.errors.runtime.call import afterwords


def settle(record: Record, handle: Callable[[Sequence[Finding]], bool]) -> tuple[Record, Diagnosis]:
    """The record with its exemptions, and what is left. `handle` takes findings, and says whether to look further."""
    if _can_be_flagged_again(record) and record.inherited:
        record = _exempting(record, [], record.inherited)
    while True:
        diagnosis = diagnose(record)
        if not handle(diagnosis.findings):
            return record, diagnosis
        applied = record.function.analysis.exemptions
        more = [exemption for exemption in dict.fromkeys(_exemptions(record, diagnosis)) if exemption not in applied]
        inherited = _without_known_faults(record.inherited)
        if not more and inherited == record.inherited:
            return record, diagnosis
        record = _exempting(record, more, inherited)


def _exempting(record: Record, more: Sequence[Exemption], inherited: Mapping[int, Spoilt]) -> Record:
    new = dataclasses.replace(record, function=record.function.exempting(more), inherited=inherited)
    if _can_be_flagged_again(new):
        args, exempt = new.args or (), new.function.analysis.exempt.inputs
        inputs = frozenset(i for i in inherited if i not in exempt and holds_nan(args[i]))
        function = new.function.exempting([Exemption(inputs=inputs)] if inputs else [])
        new = dataclasses.replace(new, function=function, inherited={})
        new = new if function is record.function else with_a_new_flag(new)
    afterwords[new] = afterwords[record]
    return new


def _can_be_flagged_again(record: Record) -> bool:
    """A flag does not say which elements are spoilt, as the codes of an eager result have to."""
    is_whole = record.function.analysis.final and record.can_replay and not record.has_stand_ins
    return is_whole and not any(spoilt.is_fault for spoilt in record.inherited.values())


def without_known_faults(spoilt: Spoilt | None) -> Spoilt | None:
    """What an array would hold, had the faults that have become known since it was made been exempt."""
    seen: set[sites.Site] = set()
    while spoilt and is_known(spoilt):
        if (site := sites.Site.of(finding_in(spoilt, None).suspect.outline)) in seen or spoilt.source is None:
            return Spoilt(codes.EXCUSED)
        seen.add(site)
        replay, position = spoilt.source
        for record in _history(replay.record):
            afterwords[record].settled[record.function] = _settled_again(record)
        spoilt = afterwords[replay.record].settled[replay.record.function].get(position)
    return spoilt


def _without_known_faults(inherited: Mapping[int, Spoilt]) -> dict[int, Spoilt]:
    return {i: left for i, spoilt in inherited.items() if (left := without_known_faults(spoilt))}


def is_known(spoilt: Spoilt) -> bool:
    return spoilt.is_fault and sites.tolerance_of(finding_in(spoilt, None).suspect) is not None


def _history(last: Record) -> list[Record]:
    """The calls that known faults came through and that are not yet settled again, earliest first."""
    found, waiting = set[Record](), [last]
    while waiting:
        if (record := waiting.pop()) not in found and record.function not in afterwords[record].settled:
            found.add(record)
            waiting += [s.source[0].record for s in record.inherited.values() if s.source and is_known(s)]
    return sorted(found, key=lambda record: -record.serial)


def _settled_again(record: Record) -> Mapping[int, Spoilt]:
    """Its findings were handled the first time."""
    again = dataclasses.replace(record, inherited=_without_known_faults(record.inherited))
    afterwords[again] = dataclasses.replace(afterwords[record], settled={})
    return settle(again, lambda _: True)[1].spoilt


def _exemptions(record: Record, diagnosis: Diagnosis) -> Iterator[Exemption]:
    in_outputs = (finding_in(spoilt, None) for spoilt in diagnosis.spoilt.values() if spoilt.is_fault)
    for suspect in (finding.suspect for finding in (*diagnosis.findings, *in_outputs)):
        if suspect.replay.record is record and (tolerance := sites.tolerance_of(suspect)):
            sites.count(suspect, tolerance)
            yield sites.exemption_for(suspect, tolerance)
