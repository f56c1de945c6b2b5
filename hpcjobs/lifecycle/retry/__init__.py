"""`retry`, on the job's first node. templates/hpcjobs.retry.sh.j2 calls `main` when the job starts and when it fails.

The job requeues itself and keeps its id. So it cannot be doubled, a cancel ends it, and what depends on it waits.
Only the standard library may be imported here.
"""

import argparse
import sys
from pathlib import Path

from hpcjobs.backends import latest_tasks
from hpcjobs.core.findings import Refusal
from hpcjobs.lifecycle.retry.ending import after_failure
from hpcjobs.lifecycle.retry.job import OwnJob
from hpcjobs.lifecycle.retry.starting import may_run
from hpcjobs.runs.folder import Run
from hpcjobs.runs.retries import NOT_TO_RUN
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm.client import SlurmError
from hpcjobs.slurm.values import expand_hosts


def main() -> None:
    """Queued jobs name this function, so it keeps its name and its options."""
    parser = argparse.ArgumentParser()
    parser.add_argument("event", choices=("start", "end"))
    for option in ("--run", "--folder", "--job", "--nodes"):
        parser.add_argument(option)
    for option in ("--restart", "--max", "--max-memory", "--memory-limit"):
        parser.add_argument(option, type=int)
    given = parser.parse_args()
    try:
        tasks = _own_tasks(Run.open(Path(given.run)), Path(given.folder), given.job)
        limits = given.max, given.max_memory, given.memory_limit
        job = OwnJob(given.job, given.restart, expand_hosts(given.nodes), tasks, *limits)
        if tasks and given.event == "end":
            after_failure(job)
        elif tasks and not may_run(job):
            sys.exit(NOT_TO_RUN)
    except (Refusal, OSError, SlurmError) as problem:
        sys.exit(f"hpcjobs: warning: {problem}")


def _own_tasks(run: Run, folder: Path, job_id: str) -> list[Task]:
    """None for a job that hpcjobs did not submit, or that `resume --force` has replaced."""
    tasks = [task for task in latest_tasks(run, run.submissions()) if task.folder == folder]
    for task in tasks:  # The job may start before its id is recorded.
        task.queued.id = task.queued.id or job_id.partition("_")[0]
    return [task for task in tasks if task.id == job_id]
