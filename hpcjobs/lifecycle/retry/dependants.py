"""Slurm keeps an array's worst exit status. Once it has ended a task, `afterok` fails even if a retry succeeds."""

import contextlib

from hpcjobs.lifecycle.state import poll
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm import requeuing
from hpcjobs.slurm.client import SlurmError


def keep_waiting(revived: Task) -> None:
    """Have what waits for its array wait for each task instead, unless one has failed for good.

    This is not done from the start, since Slurm takes a task that is cancelled before its turn for a success.
    """
    array = revived.queued.id
    with contextlib.suppress(SlurmError):
        whole = f"afterok:{array}_*"
        waiting = {job: each for job, each in requeuing.dependencies().items() if whole in each}
        statuses = poll([revived.run]).runs if waiting else []
        tasks = [job for status in statuses for job in status.jobs if job.task.queued.id == array]
        left = [job for job in tasks if job.state != "COMPLETED"]
        if left and all(job.is_alive for job in left):
            each_task = ":".join(["afterok", *dict.fromkeys(job.task.job_id or "" for job in left)])
            for job_id, conditions in waiting.items():
                changed = (each_task if each == whole else each for each in conditions)
                requeuing.update(job_id, {"Dependency": ",".join(changed)})
