"""`retry`, on the job's first node. templates/hpcjobs.retry.sh.j2 calls `main` when the job starts and when it fails.

The job requeues itself and keeps its id. So it cannot be doubled, a cancel ends it, and what depends on it waits.
The libraries of the login side must not be imported from here.
"""

import argparse
import sys
from pathlib import Path

from hpcjobs.backends import latest_tasks
from hpcjobs.core.findings import Refusal
from hpcjobs.lifecycle.retry.ending import after_failure, is_curable
from hpcjobs.lifecycle.retry.job import OwnJob
from hpcjobs.lifecycle.retry.member import Member
from hpcjobs.lifecycle.retry.starting import may_run
from hpcjobs.runs.folder import Run
from hpcjobs.runs.retries import NOT_TO_RUN
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm.client import SlurmError
from hpcjobs.slurm.values import expand_hosts


def main() -> None:
    """Queued jobs name this function, so it keeps its name and its options."""
    parser = argparse.ArgumentParser()
    parser.add_argument("event", choices=("start", "point", "end"))
    for option in ("--run", "--folder", "--job", "--nodes"):
        parser.add_argument(option)
    for option in ("--restart", "--max", "--max-memory", "--memory-limit", "--submission", "--slots", "--status"):
        parser.add_argument(option, type=int)
    given = parser.parse_args()
    try:
        task = _own_task(Run.open(Path(given.run)), Path(given.folder), given.job, given.submission)
        tasks = [] if task is None else [task] if given.event == "point" else task.pack_mates()
        members = [member for member in map(Member, tasks) if member.is_open]
        limits = given.max, given.max_memory, given.memory_limit, given.slots or 1
        job = OwnJob(given.job, given.restart, expand_hosts(given.nodes), members, *limits)
        if given.event == "end":
            after_failure(job)
        elif not (is_curable(job, given.status) if given.event == "point" else may_run(job)):
            sys.exit(NOT_TO_RUN)
    except (Refusal, OSError, SlurmError) as problem:
        sys.exit(f"job {given.job}: {problem}")


def _own_task(run: Run, folder: Path, job_id: str, number: int | None) -> Task | None:
    """None for a job that hpcjobs did not submit, or that `resume --force` has replaced."""
    submissions = [each for each in run.submissions() if number in (None, each.number)]
    for task in (task for task in latest_tasks(run, submissions) if task.folder == folder):
        task.queued.id = task.queued.id or job_id.partition("_")[0]  # It may start before its id is recorded.
        return task if task.job_id == job_id else None
    return None
