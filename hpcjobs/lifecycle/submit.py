"""Making a run's folder from a plan, and submitting it."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcjobs import __version__
from hpcjobs.backends import Backend, Report
from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.whereabouts import sees_files_of
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, error
from hpcjobs.core.locations import file_name
from hpcjobs.core.permissions import widest_mode
from hpcjobs.lifecycle.code import copy_snapshot
from hpcjobs.lifecycle.dispatch import dispatch, first_queue
from hpcjobs.lifecycle.metrics import record_metrics
from hpcjobs.lifecycle.snapshot import take_snapshot
from hpcjobs.lifecycle.stored import Origin, labels_of, origin_of, write_stored
from hpcjobs.planning.arrays import Script
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.logs import known_fields, log_patterns, make_log_folders
from hpcjobs.planning.plan import Plan
from hpcjobs.render.node_files import BOOKKEEPING_NAME, ZIP_NAME, bookkeeping, node_zip
from hpcjobs.render.script import render_scripts
from hpcjobs.runs.folder import POINT, JobRecord, Run, RunRecord, Submission, write_record
from hpcjobs.runs.labels import Labels, write_labels
from hpcjobs.runs.store import discard, new_run_folder
from hpcjobs.slurm.values import as_pattern
from hpcjobs.spec.tree import files_of

_FREE_TEXT_DIRECTIVES = "mail sbatch.mail-user sbatch.export sbatch.comment sbatch.extra sbatch.wckey sbatch.bb".split()


class Watchers(NamedTuple):
    """What makes a run a trial. Both are by file name."""

    scripts: dict[str, str]  # Submitted in place of the plan's, in their order.
    helpers: dict[str, str]


def findings_before_submitting(
    inputs: Inputs, plan: Plan, backend: Backend, check: bool, dry_run: bool = False
) -> list[Finding]:
    is_here = sees_files_of(inputs.cluster) or (backend.runs_here and not dry_run)
    findings = check_plan(plan, os.environ, is_here, makes_log_folders=True) if check else []
    findings = [finding for finding in findings if finding.rule not in backend.ignored_rules]
    for job in plan.jobs:
        if "array" in job.directives and not job.request.array:
            message = f"a run must know its jobs, and `{job.directives['array']}` is not a list of array indices"
            place = job.recipe.origins.place("sbatch.array")
            findings.append(error("bad-value", place, message, "write it like `0-9` or `1,3,5`"))
    return [*findings, *backend.check(plan, os.environ)]


class Earlier(NamedTuple):
    """What a new run takes over from another."""

    origin: Origin
    code: Run | None  # The run whose snapshot it gets a copy of.


def submit_plan(
    inputs: Inputs, plan: Plan, backend: str, report: Report, note: str | None = None, earlier: Earlier | None = None
) -> tuple[Run, Submission]:
    with new_run(inputs, plan, report, note=note, earlier=earlier) as run:
        return run, dispatch(run, first_queue(run), backend, 1, report)


@contextlib.contextmanager
def new_run(
    inputs: Inputs,
    plan: Plan,
    report: Report,
    watchers: Watchers | None = None,
    note: str | None = None,
    earlier: Earlier | None = None,
) -> Iterator[Run]:
    """The folder is removed again if something fails before a backend has heard of it."""
    scripts, name = render_scripts(plan), inputs.loaded.recipe.name
    make_log_folders(plan, os.environ, beyond_this_folder=True)
    path = new_run_folder(file_name(name), inputs.loaded.config.runs_dir)
    try:
        submitted, helpers = watchers or (scripts, {})
        origin, copied = earlier or (origin_of(inputs), None)
        mode = write_files(
            inputs, plan, {**scripts, **submitted, **helpers}, origin, path, labels_of(inputs, origin, note)
        )
        for file, content in node_files().items():
            write_atomically(path / file, content)
        jobs = [job_record(script, file) for script, file in zip(plan.scripts, submitted, strict=True)]
        code = copy_snapshot(copied, path, report) if copied else take_snapshot(plan.jobs, path, report)
        record = RunRecord(path.name, name, time.time(), __version__, os.getcwd(), jobs, code, is_trial=bool(watchers))
        run = Run(path, record)
        _make_job_folders(run, plan, mode)
        run.save(record_mode(plan, path))
        yield run
    except BaseException:
        if not any(path.glob("submissions/*.json")):
            discard(path)
        raise


def write_files(
    inputs: Inputs, plan: Plan, scripts: dict[str, str], origin: Origin, folder: Path, labels: Labels
) -> int:
    """All that comes from the recipe. Returns the mode for a file that holds some of it."""
    mode = widest_mode(inputs.files, folder)
    for file, script in scripts.items():
        write_atomically(folder / file, script, mode)
    write_stored(inputs, origin, folder, mode & 0o666)
    write_labels(folder, labels)
    record_metrics(plan, folder, mode & 0o666)
    return mode & 0o666


def node_files() -> dict[str, bytes]:
    return {ZIP_NAME: node_zip(), BOOKKEEPING_NAME: bookkeeping().encode()}


def record_mode(plan: Plan, folder: Path) -> int:
    return widest_mode(_files_of_free_text(plan), folder) & 0o666


def _files_of_free_text(plan: Plan) -> Iterator[str]:
    """The record holds the directives. The others are what squeue shows, so a group can still follow the run."""
    for nodes in (job.recipe.origins.nodes for job in plan.jobs):
        yield from (file for key in _FREE_TEXT_DIRECTIVES for file in files_of(nodes.get(key)))


def job_record(script: Script, file: str) -> JobRecord:
    job, here = script.job, as_pattern(os.getcwd())
    patterns = {option: os.path.join(here, pattern) for option, pattern in log_patterns(job).items()}
    step = f"steps/{script.step}/" if script.step else ""
    # Slurm's name for a log can hold the index in an array, but not the point that it stands for.
    usual = (
        f"logs/{script.name}-{'%A_%a' if script.pack else '%a'}.log"
        if script.points
        else f"{step}job-%a.log"
        if job.request.array
        else f"{step}job.log"
    )
    return JobRecord(
        script=file,
        log=patterns.get("output", usual),
        error_log=patterns.get("error"),
        log_fields=known_fields(job, os.environ),
        directives=script.directives,
        ranks=max(each.log_ranks for each in script.jobs.values()),
        step=script.step,
        after=list(script.after),
        max_parallel=script.max_parallel,
        points=[point.number for point in script.points] if script.points else None,
        retries="requeue" in script.directives and any(each.recipe.retry for each in script.jobs.values()),
        pack=script.pack._asdict() if script.pack else None,
    )


def _make_job_folders(run: Run, plan: Plan, mode: int) -> None:
    for position, (script, record) in enumerate(zip(plan.scripts, run.record.jobs, strict=True)):
        run.job_folder(position, None).mkdir(parents=True, exist_ok=True)
        has_usual_logs = record.log.startswith("logs/")
        if has_usual_logs:
            (run.path / "logs").mkdir(exist_ok=True)
        for index, point in enumerate(script.points or ()):
            folder = run.job_folder(position, index)
            folder.mkdir()
            write_record(folder / POINT, {"point": point.number, "values": point.values}, mode)
            if has_usual_logs and not script.pack:  # A pack writes job.log itself.
                (folder / "job.log").symlink_to(
                    os.path.relpath(run.path / record.log.replace("%a", str(index)), folder)
                )
