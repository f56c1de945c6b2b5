"""What a user may expect a run to take up when it is submitted again, and what it takes up unasked."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcjobs.checks.registry import not_ignored
from hpcjobs.core.findings import Finding, Place, Refusal, counted, note, warning
from hpcjobs.lifecycle.code import changed_in_source, source_of, workdir_of
from hpcjobs.lifecycle.outputs import is_output_option, named_paths
from hpcjobs.lifecycle.snapshot import listed
from hpcjobs.lifecycle.stored import is_edited, read_origin
from hpcjobs.planning.plan import Plan
from hpcjobs.runs.folder import Run
from hpcjobs.runs.labels import read_labels
from hpcjobs.runs.status import JobStatus


def drift(run: Run, jobs: list[JobStatus], is_renewed: bool, command: str) -> Iterator[Finding]:
    origin, place = read_origin(run), Place(str(run.path))
    if is_edited(origin):
        message = f"this recipe has changed since the run was submitted, and `{command}` uses the run's own copy"
        yield note("source-changed", Place(origin.file), message, "give each change with `--set`")
    if not run.record.has_snapshot and (is_renewed or command == "rerun"):
        yield note("snapshot", place, "the run has no snapshot, so the job takes the code as it is now", "")
    if run.record.has_snapshot and not is_renewed and os.path.isdir(source_of(run)):
        with contextlib.suppress(Refusal, OSError):  # A colleague's source may be closed.
            if changed := [path for path in changed_in_source(run) if path != Path(origin.file)]:
                root = source_of(run)
                message = (
                    f"the source has changed since the snapshot, which the job still runs: {listed(changed, root)}"
                )
                fix = f"for the code as it is now, add `--code current` to `{command}`"
                yield warning("source-changed", Place(str(root)), message, fix)
    if behind := [job.task for job in jobs if run.files_of(job.task.job) != run.files]:
        had = read_labels(run.files_of(behind[0].job)).overrides
        new = " ".join(f"{key}={text}" for key, text in origin.overrides.items() if had.get(key) != text)
        message = f"the run has been changed since the last start of {counted(len(behind), 'job')} that it now submits"
        yield note("changed", place, f"{message}: {new}" if new else message, "")


def only_in_source(run: Run, plan: Plan, assignments: Sequence[str]) -> Iterator[Finding]:
    """For a run that keeps its snapshot: the files that a change names, and that the job will not find there."""
    source, copy = source_of(run) / workdir_of(run.path), run.path / "workdir"
    for job in (job for job in plan.jobs if job.snapshot):
        words = (word for option, word in named_paths(job) if not is_output_option(option))
        for word in (word for word in words if any(word in each for each in assignments)):
            if os.path.exists(source / word) and not os.path.exists(copy / word):
                message, fix = f"the job names {word}, which is not in the snapshot", "add `--code current`"
                yield from not_ignored(job, [warning("not-in-snapshot", Place("--set"), message, fix)])
