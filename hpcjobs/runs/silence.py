"""How long a job has been silent. hpcjobs.sh keeps the count in the job's folder."""

import os
import time

from hpcjobs.runs.folder import STARTED
from hpcjobs.runs.status import JobStatus

SILENCE = "silence"

_SHORTEST_HANG = 45
_ALWAYS_LONG = 30 * 60
_TIMES_THE_LONGEST_PAUSE = 2


def seconds_since_output(job: JobStatus) -> int | None:
    """Of a running job. An earlier start's output does not count."""
    if job.state != "RUNNING":
        return None
    times = [os.path.getmtime(path) for path in (*job.task.logs, job.task.folder / STARTED) if os.path.isfile(path)]
    return max(round(time.time() - max(times)), 0) if times else None


def hung_for(job: JobStatus) -> int | None:
    """The seconds without output or files before the time limit, if they are too many for a job that was working."""
    if job.state != "TIMEOUT":
        return None
    try:
        silent, longest_pause, elapsed = map(int, (job.task.folder / SILENCE).read_bytes().split())
    except (OSError, ValueError):
        return None
    least = max(_SHORTEST_HANG, min(elapsed // 3, _ALWAYS_LONG), _TIMES_THE_LONGEST_PAUSE * longest_pause)
    return silent if silent >= least else None
