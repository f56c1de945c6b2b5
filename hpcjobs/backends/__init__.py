"""What runs a run's scripts: sbatch, submitit or this machine. Nothing outside this package asks which one it is."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from hpcjobs.core.findings import Finding, Place, refusal, suggest
from hpcjobs.runs.folder import Run, Submission
from hpcjobs.runs.status import JobStatus, RunStatus, StoredRun
from hpcjobs.runs.tasks import Task
from hpcjobs.slurm.accounting import Usage

if TYPE_CHECKING:
    from hpcjobs.planning.plan import Plan

BACKENDS = ("sbatch", "submitit", "local")

T = TypeVar("T")
Report = Callable[[Finding], None]


class NotQueuedError(Exception):
    """The backend refused a job, so it is certain that there is none."""

    def __init__(self, said: str, step: str) -> None:
        super().__init__(said)
        self.step = step


class Backend(ABC):
    """Each module of `BACKENDS` has one, as `BACKEND`."""

    scheduler: str  # The backend that answers for these jobs once they are queued.
    runs_here = False  # On this machine, whatever the profile describes.
    ignored_rules: tuple[str, ...] = ()

    @abstractmethod
    def check(self, plan: "Plan", environ: Mapping[str, str]) -> Iterator[Finding]:
        """What stands in the way of this backend alone."""

    def identify(self, submission: Submission) -> None:  # noqa: B027
        """Note where the jobs will go, before the submission is recorded."""

    @abstractmethod
    def start(self, run: Run, submission: Submission, report: Report) -> None:
        """Queue the submission's jobs, and record each id as it comes."""

    @abstractmethod
    def poll(self, runs: list[StoredRun]) -> list[JobStatus]:
        """The state of each task of these runs, in their order."""

    @abstractmethod
    def cancel(self, status: RunStatus, jobs: list[JobStatus]) -> list[Finding]:
        """End these jobs of `status`, none of which is over. Returns an error for those that may still be going."""

    @abstractmethod
    def usage(self, tasks: list[Task]) -> list[Usage | None]:
        """What each used, where that was measured."""

    @abstractmethod
    def log_fields(self, task: Task) -> dict[str, str]:
        """The values of `%j` and its kin in a log's name."""


@functools.cache
def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise refusal("unknown-backend", Place("backend"), f"there is no backend `{name}`", suggest(name, BACKENDS))
    backend: Backend = importlib.import_module(f"{__name__}.{name}").BACKEND
    return backend


def by_scheduler(items: Iterable[T], task_of: Callable[[T], Task]) -> dict[Backend, list[T]]:
    """So that each is asked once, however many jobs and runs there are."""
    groups: dict[Backend, list[T]] = {}
    for item in items:
        groups.setdefault(backend_named(backend_named(task_of(item).submission.backend).scheduler), []).append(item)
    return groups


def latest_tasks(run: Run, submissions: list[Submission]) -> list[Task]:
    tasks = {}
    for submission in submissions:
        backend = backend_named(submission.backend)
        for queued in submission.queued:
            for index in queued.indices:
                task = Task(run, submission, queued, index, backend)
                # An attempt with a change has job records of its own, for the same folders.
                tasks[task.job.step, index if task.point is None else task.point] = task
    return list(tasks.values())
