"""What a user may expect a run to take up when it is submitted again, and what it takes up unasked."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hpcjobs.core.findings import Finding, Place, Refusal, counted, note, warning
from hpcjobs.lifecycle.code import changed_in_source, source_of
from hpcjobs.lifecycle.snapshot import listed
from hpcjobs.lifecycle.stored import is_edited, read_origin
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
    if run.record.has_snapshot and not is_renewed:
        with contextlib.suppress(Refusal, OSError):  # A colleague's source may be closed.
            if changed := [path for path in changed_in_source(run) if path != Path(origin.file).resolve()]:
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
