"""Removing ended runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hpcjobs.api.runs import RunName, as_warnings, polled_together, selection_of
from hpcjobs.api.statuses import Status, public_status
from hpcjobs.core.findings import Finding, Place, Refusal, refusal
from hpcjobs.lifecycle.clean import Guard, remove, size_of
from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.status import UNKNOWN, RunStatus
from hpcjobs.runs.store import all_runs


class Cleaning(NamedTuple):
    runs: list[Status]  # Those that can be removed, as they were before.
    sizes: dict[str, int]  # In bytes. These two are by the run's id.
    kept: dict[str, str]  # Why a chosen run stays.
    removed: list[str]
    findings: list[Finding]

    def as_json(self) -> dict[str, Any]:
        runs = [
            {"run": each.run, "dir": str(each.dir), "state": each.state, "bytes": self.sizes[each.run]}
            for each in self.runs
        ]
        kept = [{"run": run, "reason": reason} for run, reason in self.kept.items()]
        return {"runs": runs, "kept": kept, "removed": self.removed}


def clean(
    *runs: RunName,
    name: str | None = None,
    state: str | Sequence[str] = (),
    older_than: str | None = None,
    here: bool = False,
    confirm: Callable[[Cleaning], bool] = lambda _: False,
) -> Cleaning:
    """Find the ended runs that pass the filters, among `runs` or else all. Remove them only if `confirm` agrees."""
    selection = selection_of(name, state, None, older_than, here)
    if None in runs or "" in runs or not (runs or name or here or selection.needs_states):
        fix = "name runs, or give a filter such as `--state failed` or `--older-than 30d`"
        raise refusal("bad-value", Place("clean"), "nothing says which runs to remove", fix)
    findings: list[Finding] = []
    everything = _everything(findings)
    candidates = _whole_runs(runs) if runs else everything
    guard, chosen = Guard(everything, UNKNOWN in selection.states), list(filter(selection.holds, candidates))
    kept = {each.run.id: reason for each in chosen if (reason := guard.reason_to_keep(each))}
    chosen = [each for each in chosen if each.run.id not in kept]
    sizes = {each.run.id: size_of(each.run.path) for each in chosen}
    cleaning = Cleaning([public_status(each, []) for each in chosen], sizes, kept, [], as_warnings(findings))
    if confirm(cleaning) and chosen:
        _remove(chosen, UNKNOWN in selection.states, cleaning)
    return cleaning


def _everything(findings: list[Finding]) -> list[RunStatus]:
    found = poll(list(all_runs(findings)))
    findings += found.problems
    return found.runs


def _whole_runs(runs: Sequence[RunName]) -> list[RunStatus]:
    named, _ = polled_together(runs)
    whole = poll([each.run for each in named]).runs
    for part, status in zip(named, whole, strict=True):
        if len(part.jobs) < len(status.jobs):
            message, fix = "one task of a run cannot be removed", f"name the whole run, {status.run.id}"
            raise refusal("bad-value", Place(part.jobs[0].task.id or "clean"), message, fix)
    return whole


def _remove(chosen: list[RunStatus], takes_unknown: bool, cleaning: Cleaning) -> None:
    """The answer may have taken hours, so every run is looked at again."""
    guard, now = Guard(_everything([]), takes_unknown), poll([each.run for each in chosen]).runs
    shown = {each.run.path: each for each in chosen}
    for status in now:
        if reason := guard.reason_to_keep(status):
            cleaning.kept[status.run.id] = reason
            continue
        try:
            remove(shown[status.run.path])
            cleaning.removed.append(status.run.id)
        except Refusal as refused:
            cleaning.findings.extend(refused.findings)
