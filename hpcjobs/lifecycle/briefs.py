"""Why each failed job failed, in a few words for `status`. They are kept in the run's folder, to be found only once."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hpcjobs.core.findings import Refusal
from hpcjobs.core.permissions import widest_mode
from hpcjobs.runs.attempts import log_starts
from hpcjobs.runs.folder import read_record, write_record
from hpcjobs.runs.silence import hung_for
from hpcjobs.runs.status import JobStatus, RunStatus

if TYPE_CHECKING:
    from hpcjobs.diagnosis import JobFacts

_FILE = "causes.json"
_JOBS_OF_A_RUN = 8  # As many as `status` lists.
_CPU_SECONDS = 1.0  # For new ones. The next call goes on from there.


def facts_of(job: JobStatus) -> "JobFacts":
    from hpcjobs.diagnosis import JobFacts

    has_snapshot = job.task.run.record.has_snapshot
    return JobFacts(job.state, job.reason, job.exit_code, job.task.logs[0], has_snapshot, hung_for(job))


def brief_causes(statuses: list[RunStatus]) -> list[dict[str | None, str]]:
    """For each run, by job id."""
    causes, spent = [], 0.0
    for status in statuses:
        failed = [job for job in status.jobs if job.state == "FAILED" or hung_for(job)][:_JOBS_OF_A_RUN]
        stamps = {_stamp(job): job for job in failed}
        kept = _kept(status.run.path / _FILE) if failed else {}
        if stamps.keys() - kept.keys() and spent < _CPU_SECONDS:
            start = time.process_time()
            kept |= {stamp: _find(job) for stamp, job in stamps.items() if stamp not in kept}
            with suppress(OSError):  # The folder may be full, or a colleague's.
                mode = widest_mode((log for job in failed for log in job.task.logs), status.run.path)
                write_record(status.run.path / _FILE, {"causes": kept}, mode & 0o666)
            spent += time.process_time() - start
        causes.append({job.task.id: kept[stamp] for stamp, job in stamps.items() if kept.get(stamp)})
    return causes


def _stamp(job: JobStatus) -> str:
    """A log may still grow after the job's end, since NFS shows it late."""
    sizes = [os.path.getsize(log) for log in job.task.logs if os.access(log, os.R_OK)]
    return f"{job.task.submission.number} {job.task.id} {sum(sizes)}"


def _kept(path: Path) -> dict[str, str]:
    try:
        return {stamp: cause for stamp, cause in read_record(path)["causes"].items() if isinstance(cause, str)}
    except (Refusal, KeyError, AttributeError):
        return {}


def _find(job: JobStatus) -> str:
    from hpcjobs.diagnosis import in_brief

    logs = job.task.logs
    is_closed = any(os.path.exists(log) and not (os.path.isfile(log) and os.access(log, os.R_OK)) for log in logs)
    return "" if is_closed else in_brief(logs, facts_of(job), log_starts(job.task))
