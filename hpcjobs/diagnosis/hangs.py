"""A job that hung: the rank that differs from the others, or a time limit that came after long silence."""

import linecache
import os
import re
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hpcjobs.core.units import short_time
from hpcjobs.diagnosis.causes import all_rules
from hpcjobs.diagnosis.evidence import Evidence
from hpcjobs.diagnosis.frames import Frame
from hpcjobs.diagnosis.stacks import LOADER_WORKER, Process, read_ranks

_MOST_GROUPS = 3
_MOST_NAMES = 4
# What a rank waits for, by the library's frames, or by its own line where that calls C directly.
_WAITS = {
    "in a collective": re.compile(
        r"/distributed_c10d\.py|/torch/distributed/(fsdp|rendezvous|_functional)|/torch/nn/parallel/distributed\.py"
        r"|/torch/autograd/.* in \w*backward:|/deepspeed/comm/|/horovod/"
        r"|(?i:\.(all_?reduce|all_?gather|barrier|bcast)\()"
    ),
    "for its GPU": re.compile(r"/torch/cuda/.* in synchronize:|\.(item|cpu|tolist)\(\)"),  # NCCL's calls return early.
    "for Ray's tasks": re.compile(r"/ray/_private/worker\.py in (get|wait):"),
}
_NO_STACKS = ("No Python stack was recorded.", "`hpcjobs logs --tail 20` shows how far it got.", "")


class _Group(NamedTuple):
    """Ranks that are at the same place."""

    ranks: list[Process]
    calls: tuple[Frame, ...]  # In the user's code, the innermost first; without any, the library's.
    waits: str  # One of _WAITS, if others hold it up.
    state: str


def with_hangs_explained(causes: list[Evidence], hung_for: int | None) -> list[Evidence]:
    if hung_for:
        for item in (item for item in causes if item.rule.id in ("time-limit", "requeues-used")):
            item.rule, item.values = all_rules()["hung"], {"silence": short_time(hung_for)}
    stall = next((item for item in causes if item.rule.id == "stalled"), None)
    if stall is None:
        return causes
    folder, seconds = Path(stall.values["folder"].strip()), stall.values["seconds"]
    if not os.path.isdir(folder) and stall.file:  # The run's folder has been copied or moved.
        folder = Path(stall.file).parent / "stacks" / folder.name
    groups = _grouped(read_ranks(folder)) if os.path.isdir(folder) else []
    finding, advice, where = _compared(groups) if any(group.calls for group in groups) else _NO_STACKS
    silence = short_time(int(seconds)) if seconds.isdecimal() else f"{seconds} s"
    stall.values = {"silence": silence, "finding": finding, "advice": advice, "where": where}
    are_all_alive = bool(groups) and all(group.calls and group.calls[0].is_own for group in groups)
    return sorted(causes, key=lambda item: are_all_alive and _was_caught(item, stall))


def _was_caught(error: Evidence, stall: Evidence) -> bool:
    """With every rank still at work in its own code. Lack of memory or a faulty node may still be the cause."""
    has_gone_on = error.file == stall.file and error.lines_after > stall.lines_after
    has_ended_a_helper = any(frame.function.startswith("_bootstrap") for frame in error.frames)  # A thread or worker.
    return has_gone_on and not has_ended_a_helper and error.rule.cure not in ("memory", "node")


def _grouped(ranks: list[Process]) -> list[_Group]:
    """The likeliest to hold up the others come first: those outside a collective, and then the fewest."""
    present = {each.rank for each in ranks}
    size = max((each.variables.get("WORLD_SIZE", 0) for each in ranks if each.given_rank is not None), default=0)
    missing = [Process("", 0, "", "", rank=rank) for rank in range(min(size, 10**6)) if rank not in present]
    places: dict[tuple[tuple[Frame, ...], str, str], list[Process]] = {}
    for each in (*ranks, *missing):
        calls = tuple(each.own_frames or each.frames[:1])
        state = "" if calls else "blocked" if each.state == "D" else "silent" if each.pid else "ended"
        places.setdefault((calls, _wait_of(each), state), []).append(each)
    groups = [_Group(members, *place) for place, members in places.items()]
    return sorted(groups, key=_innocence)


def _innocence(group: _Group) -> tuple[bool, int, bool]:
    return bool(group.waits), len(group.ranks), group.state not in ("blocked", "ended")


def _wait_of(rank: Process) -> str:
    inside = rank.library_calls
    if rank.frames and not inside and os.path.isabs(file := rank.frames[0].file) and os.path.isfile(file):
        inside = linecache.getline(file, int(rank.frames[0].line))
    return next((what for what, pattern in _WAITS.items() if pattern.search(inside)), "")


def _compared(groups: list[_Group]) -> tuple[str, str, str]:
    """What the stacks show, what to do about it, and a few words for `status`."""
    first, *others = groups
    line = first.calls[0] if first.calls else None
    at = f" at {_short(line)}" if line else ""
    past = f"past {line.file}:{line.line}" if line else "to the others"
    if not others:
        who = {1: "The program", 2: "Both ranks"}.get(len(first.ranks), f"All {len(first.ranks)} ranks")
        if first.waits and first.ranks[1:]:
            advice = "Check that the ranks' tensors agree in size, and test the network with `hpcjobs submit probe`."
        else:
            advice = f"Find out why it does not get {past}."
        return f"{who} {_doing(first, groups)}.", advice, f":{at}"
    shown = groups if len(groups) <= _MOST_GROUPS else [*groups[: _MOST_GROUPS - 1], groups[-1]]
    parts = [f"{_names(group)} {_doing(group, groups)}" for group in shown]
    if rest := sum(len(group.ranks) for group in groups) - sum(len(group.ranks) for group in shown):
        parts.append(f"{rest} more {'are' if rest > 1 else 'is'} elsewhere")
    finding = f"{parts[0][0].upper()}{parts[0][1:]}, while {'; '.join(parts[1:])}."
    if _innocence(first) == _innocence(others[0]):
        return finding, "Find out why the ranks took different paths; each must call the same collectives.", ""
    if first.waits:
        advice = f"Make every rank call the same collectives in the same order, and look{at} first."
    else:
        advice = f"Find out why {_names(first)} {'do' if first.ranks[1:] else 'does'} not get {past}."
    return finding, advice, f": {_names(first)}{at}"


def _doing(group: _Group, groups: list[_Group]) -> str:
    is_many = len(group.ranks) > 1
    verb = "are" if is_many else "is"
    if not group.calls:
        return {
            "blocked": f"{verb} blocked in the kernel (by a file system or a driver)",
            "silent": "gave no stack",
            "ended": "had ended or could not be reached",
        }[group.state]
    place = _short(group.calls[0])
    twins = [each.calls for each in groups if each.calls[:1] == group.calls[:1] and each.calls != group.calls]
    if caller := next((frame for frame in group.calls if twins and frame not in twins[0]), None):
        place += f" (called from {_short(caller)})"
    if group.waits:
        return f"{'wait' if is_many else 'waits'} {group.waits} at {place}"
    return f"{verb} at {place}{_worker(group.ranks[0])}"


def _worker(rank: Process) -> str:
    """A forked worker still has the frames of its parent, so only the innermost ones are its own."""
    if "/dataloader.py" not in rank.library_calls:
        return ""
    workers = (each for each in rank.family() if each.is_loader_worker and LOADER_WORKER not in each.library_calls)
    return next((f" (its DataLoader worker is at {_short(each.own_frames[0])})" for each in workers), "")


def _short(frame: Frame) -> str:
    return f"{PurePosixPath(frame.file).name}:{frame.line}"


def _names(group: _Group) -> str:
    """Such as `rank 2`, `ranks 0-2, 5` or `process 412 on gpu1`."""
    count, numbers = len(group.ranks), sorted({each.rank for each in group.ranks if each.rank is not None})
    if any(each.rank is None for each in group.ranks):
        return f"{count} processes" if count > 1 else f"process {group.ranks[0].pid} on {group.ranks[0].node}"
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [name for run in runs for name in ([f"{run[0]}-{run[-1]}"] if run[2:] else map(str, run))]
    if len(names) > _MOST_NAMES:
        return f"{len(numbers)} ranks ({', '.join(names[:_MOST_NAMES])}, ...)"
    return f"{'ranks' if numbers[1:] else 'rank'} {', '.join(names)}"
