"""Weigh the logs against what Slurm knows, put the root cause first, and drop what only follows from it."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat, takewhile
from pathlib import Path

from hpcjobs.diagnosis.causes import Cause, JobFacts, Role, all_rules
from hpcjobs.diagnosis.evidence import Evidence, shortened
from hpcjobs.diagnosis.facts import (
    from_exit,
    from_missing_log,
    from_reason,
    from_state,
    in_words,
    is_waiting,
    shows_failure,
    state_of,
    why_waiting,
)
from hpcjobs.diagnosis.frames import own_frame
from hpcjobs.diagnosis.hangs import with_hangs_explained
from hpcjobs.diagnosis.last_words import last_words, quote_the_line_before
from hpcjobs.diagnosis.log import LogReader
from hpcjobs.diagnosis.refine import refined
from hpcjobs.diagnosis.scan import Chunk, excerpts_of, lines_of, read_chunks, read_ends

_MOST_CAUSES = 5
_LINES_OF_A_START = 2
_LINES_AFTER_A_FATAL_HINT = 5

_TORCHRUN = re.compile(r"exitcode\s*: (?P<status>\d+) \(pid")
_SRUN = re.compile(r"srun: error: \S+ tasks? (?P<rank>\d+)[\d,-]*: Exited with exit code (?P<status>\d+)")
_ENDED_BY_OTHERS = ("step-cancelled", "task-failed", "terminated", "task-killed")
_TASK_ENDED = re.compile(r"error: (?P<node>\S+): tasks? (?P<first>\d+)\S*: (?:(?P<failed>Exited)|Terminated|Killed)")
_STOPPED = "stopped-for-requeue"
_SIGTERM = 143


def diagnose(logs: Sequence[Path], facts: JobFacts | None = None, starts: Sequence[int] = ()) -> list[Cause]:
    """Root cause first. `starts` has the byte at which the latest output starts in each log."""
    return [item.as_cause() for item in _diagnose(logs, facts or JobFacts("UNKNOWN"), starts, read_chunks)]


def root_cause(logs: Sequence[Path], facts: JobFacts, starts: Sequence[int]) -> Evidence:
    """Of a job that has failed, with its traceback and what followed it."""
    return _diagnose(logs, facts, starts, read_chunks)[0]


def in_brief(logs: Sequence[Path], facts: JobFacts, starts: Sequence[int]) -> str:
    """The root cause in a few words. The middle of a large log is not read."""
    return next((item.in_brief() for item in _diagnose(logs, facts, starts, read_ends)), "")


def _diagnose(
    logs: Sequence[Path], facts: JobFacts, starts: Sequence[int], read: Callable[[Path, int], Iterable[Chunk]]
) -> list[Evidence]:
    if state_of(facts) == "COMPLETED":
        return []
    if is_waiting(facts):
        return [why_waiting(facts)]
    readers = []
    for path, start in zip(dict.fromkeys(logs), chain(starts, repeat(0)), strict=False):
        with suppress(OSError):
            readers.append(LogReader(str(path)).read(lines_of(excerpts_of(read(path, start)))))
    return with_hangs_explained(_weigh(readers, facts), facts.hung_for)


def diagnose_text(text: str) -> list[Cause]:
    """For what sbatch says when it refuses a job."""
    reader = LogReader(None).read(lines_of(excerpts_of([Chunk(1, text.encode(errors="replace"))])))
    return [item.as_cause()._replace(line=None) for item in _weigh([reader], JobFacts("UNKNOWN"))]


def _weigh(readers: list[LogReader], facts: JobFacts) -> list[Evidence]:
    circumstances = _circumstances(readers, facts)
    evidence = since_requeue([item for reader in readers for item in refined(reader, circumstances)])
    evidence = _without_the_stops_report(evidence)
    has_failed = shows_failure(facts) or any(not item.is_hint for item in evidence)
    if not has_failed and sum(bool(reader.last_lines) for reader in readers) > 1:
        if "running" in circumstances:
            return []
        evidence = []  # A warning is the last line of many a healthy job's error log.
    by_reason = from_reason(facts)
    if ending := by_reason if by_reason and by_reason.rule.role is Role.ENDING else from_state(facts):
        evidence = [*_agreeing_with(ending, evidence), ending]
    causes = root_cause_first(evidence, has_failed)
    by_exit = from_exit(facts) if shows_failure(facts) else None
    if by_exit and (not causes or (causes[0].rule.role is Role.CONSEQUENCE and by_exit.rule.role is Role.ERROR)):
        shown = [item for item in evidence if item.rule is by_exit.rule]
        causes = shown[-1:] or [by_exit]
    causes = with_the_rank_named(causes, evidence)
    if not causes and not readers and by_reason:
        return [by_reason]
    if has_failed and not ending and not readers and (missing := from_missing_log(facts)):
        causes = [missing, *causes] if not causes or causes[0].rule.id == "launch-failed" else [*causes, missing]
    if causes and causes[0].rule.role is not Role.CONSEQUENCE:
        return causes
    said = next(filter(None, (last_words(reader, has_failed, circumstances) for reader in reversed(readers))), None)
    if said and (not causes or _tells_more(said, causes[0])):
        return _distinct([said, *causes])
    for reader in readers if causes and causes[0].rule.id == "rank-failed" else ():
        quote_the_line_before(causes[0], reader)
    return causes or ([_unknown(readers, evidence, facts)] if has_failed else [])


def _tells_more(said: Evidence, consequence: Evidence) -> bool:
    if said.rule.id == "unknown":
        return consequence.rule.id in said.rule.explains
    return consequence.rule.id != _STOPPED and not (said.rule.is_fallback and consequence.rule.id in _ENDED_BY_OTHERS)


def _circumstances(readers: list[LogReader], facts: JobFacts) -> set[str]:
    """What a cause may name under `given`."""
    quotes = [item.quote for reader in readers for item in reader.evidence if "srun" in item.quote]
    tasks = [found for found in map(_TASK_ENDED.search, quotes) if found]
    ended = {found["node"] for found in tasks if found["first"] == "0" and not found["failed"]}
    failed = {found["node"] for found in tasks if found["failed"]}
    holding = {
        "snapshot": facts.has_snapshot,
        "running": state_of(facts) == "RUNNING",
        "first-node-spared": bool(ended and failed and not ended & failed),
    }
    return {name for name, holds in holding.items() if holds}


def _without_the_stops_report(evidence: list[Evidence]) -> list[Evidence]:
    """Ranks that stop before the time limit exit with 124, which their launcher reports like a crash."""
    if not any(item.rule.id == _STOPPED for item in evidence):
        return evidence
    ends = (Role.KILL, Role.ENDING, Role.SETUP)
    return [
        item
        for item in evidence
        if item.rule.id == _STOPPED or item.rule.role in ends or (item.rule.role is Role.ERROR and item.frames)
    ]


def _agreeing_with(ending: Evidence, evidence: list[Evidence]) -> list[Evidence]:
    """The state knows how the job ended. Another ending in the log is that of an earlier start, or of a step."""
    return [
        item
        for item in evidence
        if item.rule.role is not Role.ENDING or item.rule.id in (ending.rule.id, "requeues-used", "cancelled")
    ]


def _unknown(readers: list[LogReader], evidence: list[Evidence], facts: JobFacts) -> Evidence:
    rule = all_rules()["unknown"]
    for sign in (item for item in evidence if item.rule.role is Role.SIGN):
        return Evidence(rule, sign.quote, sign.file, sign.line)
    for reader in (reader for reader in reversed(readers) if reader.last_lines):
        line = reader.last_lines[-1]
        return Evidence(rule, shortened(line.text, len(line.text)), reader.file, line.number)
    return Evidence(rule, in_words(facts))


def root_cause_first(evidence: list[Evidence], has_failed: bool) -> list[Evidence]:
    """`evidence` is in the order of the logs, and what Slurm's state says comes last."""
    evidence = _before_the_end(evidence)
    hints = [item for item in evidence if item.is_hint]
    by_role = {role: [item for item in evidence if item.rule.role is role and not item.is_hint] for role in Role}
    kills, endings, setup = by_role[Role.KILL], by_role[Role.ENDING], by_role[Role.SETUP]

    if kills:
        # Slurm reports these last, after all that they made the program print.
        errors = [item for item in by_role[Role.ERROR] if item.rule.is_late]
        return _distinct([*kills, *errors, *setup])
    # Training went on after some, so another one ended it.
    errors = sorted(by_role[Role.ERROR], key=lambda item: item.was_survived() or _was_handled(item, evidence))
    if endings:
        errors = [item for item in errors if not item.rule.exit_codes or item.lines_after > 0]
        errors = errors or by_role[Role.STALL]
    elif not errors:
        last_words = [hint for hint in hints if not hint.is_warning and _is_last_word(hint, has_failed)]
        errors = by_role[Role.VAGUE] or by_role[Role.STALL] or last_words or by_role[Role.CONSEQUENCE]
    elif errors[0].was_survived():
        errors = [*(item for item in by_role[Role.STALL] if not item.was_survived()), *errors]
    causes = [*errors, *endings]
    if any(item.rule.id == "stalled" for item in endings):
        causes.sort(key=lambda item: item in errors and item.was_survived())
    # A program that got well under way was not stopped by its setup.
    got_going = bool(causes) and (causes[0].rule.is_late or not errors)
    causes = [*causes, *setup] if got_going else [*setup, *causes]
    if not causes:
        return _distinct(hint for hint in hints if not (has_failed and hint.is_warning) and hint.lines_after == 0)
    return _distinct([*(each for each in evidence if causes[0].rule.id in each.rule.explains), *causes])


def _was_handled(fault: Evidence, evidence: list[Evidence]) -> bool:
    """A passing fault or a failed allocation, after which the same rank raised something else."""
    return fault.rule.cure in ("restart", "memory") and any(
        (item.file, item.source, item.rule.role, item.rule.cure) == (fault.file, fault.source, Role.ERROR, None)
        and own_frame(item.frames)
        for item in evidence[evidence.index(fault) :]
    )


def _is_last_word(hint: Evidence, has_failed: bool) -> bool:
    return hint.lines_after <= (_LINES_AFTER_A_FATAL_HINT if has_failed else 0)


def since_requeue(evidence: list[Evidence]) -> list[Evidence]:
    """Other people's scripts, and separate error logs, have only Slurm's own line between two starts."""
    requeues = {
        item.file: item.lines_after
        for item in evidence
        if item.rule.id == "requeued" and item.lines_after >= _LINES_OF_A_START
    }
    return [item for item in evidence if item.file not in requeues or item.lines_after < requeues[item.file]]


def _before_the_end(evidence: list[Evidence]) -> list[Evidence]:
    """What a log holds after Slurm has begun to end the job is only a result of that."""
    ended: set[str | None] = set()
    kept = []
    for item in evidence:
        if item.file not in ended or item.rule.role in (Role.KILL, Role.ENDING):
            kept.append(item)
        if item.rule.role is Role.ENDING and item.line and not item.is_hint:
            ended.add(item.file)
    # The more exact endings come with the plainer ones.
    endings = {item.rule.id for item in kept if item.rule.role is Role.ENDING}
    implied = {"cancelled"} if endings - {"cancelled"} else set()
    if "requeues-used" in endings:
        implied.add("time-limit")
    return [item for item in kept if item.rule.id not in implied]


def _distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    first: dict[str, Evidence] = {}
    for item in evidence:
        first.setdefault(item.rule.id, item)
    # A cause that another one refines is the same fault, in fewer words. An exception may be any other.
    exact = {broad: item for item in reversed(first.values()) for broad in item.rule.refines if broad != "exception"}
    return list(dict.fromkeys(exact.get(name, item) for name, item in first.items()))[:_MOST_CAUSES]


def with_the_rank_named(causes: list[Evidence], evidence: list[Evidence]) -> list[Evidence]:
    exits = [each for each in map(_exit, takewhile(_is_before_the_end, evidence)) if each]
    # torchrun knows the ranks within srun's tasks, and a rank that only lost another exits with 1.
    first = min(exits, key=lambda each: (each.values["status"] == "1", "srun" in each.source), default=None)
    if first is None or (first.source == "rank 0 of srun" and not _has_other_tasks(evidence)):
        return causes
    status = int(first.values["status"])
    if causes and status in causes[0].rule.exit_codes:
        return [replace(causes[0], source=causes[0].source or first.source), *causes[1:]]
    if all(each.rule.id in _ENDED_BY_OTHERS or (each.rule.role is Role.CONSEQUENCE and status != 1) for each in causes):
        return [first]
    return causes


def _is_before_the_end(item: Evidence) -> bool:
    return item.rule.id not in ("step-cancelled", "task-failed") and item.rule.role is not Role.ENDING


def _exit(item: Evidence) -> Evidence | None:
    if found := _SRUN.search(item.quote):
        source = f"rank {found['rank']} of srun"
    elif item.source.startswith("rank") and (found := _TORCHRUN.search(item.quote)):
        source = item.source
    if not found or int(found["status"]) in (0, _SIGTERM):
        return None
    values = {"rank": source.removeprefix("rank "), "status": found["status"]}
    return replace(item, rule=all_rules()["rank-failed"], source=source, values=values)


def _has_other_tasks(evidence: list[Evidence]) -> bool:
    return any(re.search(r"srun: error: \S+ task(s| [1-9])", each.quote) for each in evidence)
