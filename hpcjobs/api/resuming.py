"""Submitting again what a run left unfinished, or all of it as a new run; as it was, or with changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from hpcjobs.api.recipes import Notify, Recipe, load_options, stop_on_errors
from hpcjobs.api.runs import Run, RunName, polled, submitted_run
from hpcjobs.api.submitting import BackendName, check_backend, checked_plan, warn
from hpcjobs.backends import Report
from hpcjobs.core import mirrors
from hpcjobs.core.findings import Changes, Finding, Place, Refusal, counted, error, note, refusal
from hpcjobs.lifecycle import resume as resuming
from hpcjobs.lifecycle import shape
from hpcjobs.lifecycle.change import outdated_node_files, staged
from hpcjobs.lifecycle.code import changed_in_source, source_of, workdir_of
from hpcjobs.lifecycle.drift import drift, only_in_source
from hpcjobs.lifecycle.snapshot_view import in_snapshot
from hpcjobs.lifecycle.stored import load_stored, read_origin, working_in
from hpcjobs.lifecycle.submit import Earlier, submit_plan
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.plan import Plan, make_plan
from hpcjobs.planning.projects import locked_project
from hpcjobs.runs import folder
from hpcjobs.runs.status import RunStatus

Overrides = Mapping[str, object] | Sequence[str] | None
Code = Literal["snapshot", "current"]

# The user answers these with quotes, which a stored recipe does not keep.
_ABOUT_QUOTES = ("joined-words", "misread-sweep")


def resume(
    run: RunName,
    *,
    overrides: Overrides = None,
    fix: bool = False,
    code: Code = "snapshot",
    check: bool = True,
    backend: BackendName | None = None,
    force: bool = False,
    notify: Notify = None,
) -> Run:
    """Submit again the jobs that ended without success. If all have succeeded, the result has no `job_ids`.

    `overrides` are as for `load`, `fix` adds what `why` and `report` advise, and `code="current"` renews the snapshot.
    """
    _check_arguments(backend, code)
    notify, assignments = notify or warn, _assignments(overrides)
    status, findings = polled(run)
    has_steps, is_renewed = any(job.after for job in status.run.record.jobs), code == "current"
    _take_from_laptop(status.run, assignments, is_renewed)
    whole = polled(status.run.path)[0] if has_steps or assignments or fix or is_renewed else status
    stop_on_errors((each for each in findings if each.rule != "state-unknown"), notify)
    # One task alone might start before what it waits for.
    todo = resuming.left_to_do(whole if has_steps else status, backend, notify, force)
    if todo.jobs == []:
        return Run(todo.run.id, todo.run.path, ())
    if fix:
        assignments = (*_fixes(todo, assignments, bool(assignments) or is_renewed, notify), *assignments)
    stop_on_errors(drift(todo.run, todo.jobs or [], is_renewed, "resume"), notify)
    if not (assignments or is_renewed):
        return submitted_run(todo.run, resuming.resume(todo, notify))
    is_alone = _require_no_job_in_the_way(whole, is_renewed, force)
    with working_in(todo.run.record.submitted_from):
        inputs, plan = _revised(todo.run, assignments, is_resumed=True, is_renewed=is_renewed)
        steps = {job.task.job.step for job in todo.jobs} if todo.jobs else {job.step for job in plan.jobs}
        is_kept = todo.run.record.has_snapshot and not is_renewed
        missing = only_in_source(todo.run, plan, assignments) if is_kept else ()
        stop_on_errors(dict.fromkeys([*shape.without_effect(inputs, steps, is_kept), *missing]), notify)
        plan = _checked(todo.run, inputs, plan, todo.backend, check, is_renewed, is_alone, notify)
        with staged(todo.run, todo.number, inputs, plan, is_renewed, notify) as change:
            return submitted_run(todo.run, resuming.resume(todo, notify, change))


def rerun(
    run: RunName,
    *,
    overrides: Overrides = None,
    code: Code = "snapshot",
    check: bool = True,
    backend: BackendName | None = None,
    note: str | None = None,
    notify: Notify = None,
) -> Run:
    """A new run from this one's latest recipe and a copy of its snapshot, with the same backend unless one is given."""
    _check_arguments(backend, code)
    notify, assignments, is_renewed = notify or warn, _assignments(overrides), code == "current"
    status = polled(run)[0]
    old, last = status.run, status.last_submission
    resuming.refuse_trial(old)
    _take_from_laptop(old, assignments, is_renewed)
    name = backend or (last.backend if last else "sbatch")
    with working_in(_folder_to_submit_from(old, is_renewed, notify)):
        inputs, plan = _revised(old, assignments, is_resumed=False, is_renewed=is_renewed)
        is_copied = old.record.has_snapshot and not is_renewed and any(job.snapshot for job in plan.jobs)
        doubts = shape.without_effect(inputs, [job.step for job in plan.jobs], is_copied)
        missing = only_in_source(old, plan, assignments) if is_copied else ()
        stop_on_errors(dict.fromkeys([*drift(old, [], is_renewed, "rerun"), *doubts, *missing]), notify)
        plan = _checked(old, inputs, plan, name, check, not is_copied, True, notify)
        earlier = Earlier(read_origin(old), old if is_copied else None)
        return submitted_run(*submit_plan(inputs, plan, name, notify, note, earlier))


def _check_arguments(backend: str | None, code: str) -> None:
    if backend:
        check_backend(backend)
    if code not in ("snapshot", "current"):
        raise ValueError(f"code {code!r} is neither snapshot nor current")


def _assignments(overrides: Overrides) -> tuple[str, ...]:
    return load_options("", None, overrides, False).assignments


def _take_from_laptop(run: folder.Run, assignments: Sequence[str], is_renewed: bool) -> None:
    """Also for a run that keeps its snapshot, which is compared with the source."""
    origin = read_origin(run)
    values = [*origin.overrides.values(), *(each.partition("=")[2] for each in assignments)]
    mirrors.bring_up_to_date(run.record.submitted_from, [origin.file, *" ".join(values).split()])
    if is_renewed:
        mirrors.require_sent(run.record.submitted_from, run.id)
    else:
        mirrors.release()


def _folder_to_submit_from(run: folder.Run, is_renewed: bool, notify: Report) -> str:
    if os.path.isdir(run.record.submitted_from) or is_renewed or not run.record.has_snapshot:
        return resuming.submit_folder(run)
    message = f"{run.record.submitted_from} is gone, so relative paths outside the snapshot start from this folder"
    notify(note("missing-workdir", Place(str(run.path)), message, ""))
    return os.getcwd()


def _fixes(todo: resuming.Resumption, given: Sequence[str], has_other_change: bool, notify: Report) -> tuple[str, ...]:
    """Refuses if every job would fail as before. What the user has set is left alone."""
    from hpcjobs.report.fixes import fixes_for

    with working_in(todo.run.record.submitted_from):
        plan = make_plan(load_stored(todo.run, given))
    fixes = list(fixes_for(todo.jobs or [], plan, [each.partition("=")[0] for each in given]))
    findings = [each.finding for each in fixes if each.is_for_a_failure]
    if findings and not has_other_change and all(each.severity == "warning" for each in findings):
        fix = "give a change with `--set` or `--code current`, or resume without `--fix`"
        raise Refusal(
            *findings, error("no-fix", Place("--fix"), "there is nothing to apply, so nothing was submitted", fix)
        )
    findings = [each.finding for each in fixes]
    stop_on_errors(findings or [note("fix", Place("--fix"), "no job has failed, so nothing is changed", "")], notify)
    return _assignments(Changes(change for each in fixes for change in each.changes.items()))


def _require_no_job_in_the_way(whole: RunStatus, is_renewed: bool, force: bool) -> bool:
    """Whether no job of the run is going. Those that are share its snapshot, and hpcjobs' own files."""
    run, going = whole.run, [job for job in whole.jobs if job.is_alive or (job.doubt and not force)]
    renews_code = is_renewed and run.record.has_snapshot
    if going and (renews_code or outdated_node_files(run)):
        shared = "the snapshot" if renews_code else "the files of the earlier hpcjobs that made the run"
        message = f"this would replace {shared}, which {counted(len(going), 'job')} of the run may still use"
        fix = f"wait for them, or run `hpcjobs cancel {run.id}` first"
        raise refusal("still-active", Place(str(run.path)), message, fix)
    return not going


def _revised(run: folder.Run, assignments: Sequence[str], is_resumed: bool, is_renewed: bool) -> tuple[Inputs, Plan]:
    """The run's latest recipe with these changes, if they leave alone what must stay."""
    keeps_workdir = run.record.has_snapshot and (is_resumed or not is_renewed)
    if not assignments or not (is_resumed or keeps_workdir):
        inputs = load_stored(run, assignments)
        return inputs, make_plan(inputs)
    before = load_stored(run)
    was, rows = make_plan(before), shape.sweeps_without_limits(before, assignments) if is_resumed else {}
    assignments = (*_assignments(rows), *assignments)
    inputs = load_stored(run, assignments)
    if pins := shape.snapshot_pins(was, plan := make_plan(inputs)):
        plan = make_plan(inputs := load_stored(run, (*assignments, *_assignments(pins))))
    if is_resumed:
        shape.require_same_jobs(run, before, inputs, plan)
        shape.require_same_snapshot(run, was, plan)
    shape.require_same_workdir(run, was, plan)
    return inputs, plan


def _checked(
    run: folder.Run,
    inputs: Inputs,
    plan: Plan,
    backend: str,
    check: bool,
    is_renewed: bool,
    is_alone: bool,
    notify: Report,
) -> Plan:
    """As `submit` does, but on the code that will run. An environment follows only that code, and never under a job."""

    def report(finding: Finding) -> None:
        if not (finding.rule in _ABOUT_QUOTES and finding.line):
            notify(finding)

    is_current = is_renewed or not run.record.has_snapshot or not changed_in_source(run)
    if is_current and is_alone:
        return checked_plan(Recipe(inputs), backend, report, check=check)
    if not is_current:
        source = source_of(run) / workdir_of(run.path)
        inputs = in_snapshot(inputs, plan, source, (run.path / "workdir").resolve())
    checked_plan(Recipe(inputs), backend, report, check=check, sync=False)
    for finding in dict.fromkeys(_not_synced(plan, is_current)):
        notify(finding)
    return plan


def _not_synced(plan: Plan, is_current: bool) -> Iterator[Finding]:
    cause = "other jobs of the run may be using it" if is_current else "the source is no longer that of the snapshot"
    for job in plan.jobs:
        if (locked := locked_project(job.recipe)) and locked.sync:
            place = job.recipe.origins.place(locked.tool)
            yield note("not-synced", place, f"the environment is used as it is, since {cause}", "")
