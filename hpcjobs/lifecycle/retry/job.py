"""The Slurm job that this code runs in: what it may be given, and putting it back in the queue."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from hpcjobs.core.units import divide_up, slurm_memory
from hpcjobs.diagnosis.cures import more_memory
from hpcjobs.runs.retries import bad_nodes
from hpcjobs.runs.tasks import Task, read_status_files
from hpcjobs.slurm import requeuing
from hpcjobs.slurm.client import SlurmError, SlurmJob, cancel_jobs, jobs_with_id
from hpcjobs.slurm.options import Directives

T = TypeVar("T")

_PAUSES = (1, 3, 6)  # A controller that is restarted takes a while.
_HALVINGS = 5


class NotRetried(Exception):
    """The message says why."""


class OwnJob(NamedTuple):
    id: str
    restart: int
    nodes: list[str]
    tasks: list[Task]
    most_retries: int
    max_memory: int | None  # The recipe's, in MiB a node.
    memory_limit: int | None  # The profile's.

    def in_slurm(self) -> SlurmJob:
        def ask() -> SlurmJob:
            listing = jobs_with_id(None, self.id)
            for job in (job for job in (listing.jobs if listing else ()) if job.id == self.id):
                return job
            raise SlurmError(f"squeue does not list job {self.id}")

        return _patiently(ask)

    def is_cancelled(self) -> bool:
        return all(read_status_files(task.folder).was_cancelled for task in self.tasks)

    def cancel(self) -> None:
        _patiently(lambda: cancel_jobs([self.id], None))

    def raised_memory(self) -> int:
        """As much of `more_memory` as the recipe, the profile and the controller allow."""
        had = requeuing.allocated_memory(self.id)
        if had is None:
            raise NotRetried("Slurm does not share memory out here, so the job cannot ask for more")
        if self.max_memory and had >= self.max_memory:
            raise NotRetried(f"the job had {slurm_memory(had)} of memory, and `max_memory` allows no more")
        per_cpu = requeuing.memory_per_cpu_limit(requeuing.job_field(self.id, "Partition"))

        def is_possible(memory: int) -> bool:
            # Over MaxMemPerCPU Slurm adds CPUs, but its test does not see whether a node has that many.
            cpus: Directives = {"mincpus": str(divide_up(memory, per_cpu))} if per_cpu else {}
            return self._could_start({"mem": str(memory), "mem-per-cpu": "", "mem-per-gpu": "", **cpus})

        memory = min(filter(None, (more_memory(had), self.max_memory, self.memory_limit)))
        if memory > had and not is_possible(memory):
            memory, too_much = had, memory
            for _ in range(_HALVINGS):
                middle = (memory + too_much) // 2
                memory, too_much = (middle, too_much) if is_possible(middle) else (memory, middle)
        if memory <= had:
            raise NotRetried(f"the job had {slurm_memory(had)} of memory, and its partition allows no more")
        return memory

    def exclusion(self, nodes: Sequence[str] = ()) -> str | None:
        """Its own `--exclude`, the nodes that have failed it, and these. None if it could not start without them."""
        own = self.tasks[0].job.directives.get("exclude")
        failed = (node for task in self.tasks for node in bad_nodes(task))
        listed = ",".join(dict.fromkeys([*([str(own)] if own else []), *failed, *nodes]))
        return listed if self._could_start({"exclude": listed}) else None

    def _could_start(self, change: Directives) -> bool:
        return requeuing.could_start(self.tasks[0].job.directives, change)

    def requeue(self, state: str, memory: int | None = None, exclusion: str | None = None) -> None:
        """`state` is the one in which the job was judged. It cannot start again before this process has ended."""

        def once() -> None:
            now = self.in_slurm()
            if now.restarts > self.restart:  # The reply to an earlier try was lost.
                return
            if now.state != state or self.is_cancelled():  # A requeue would revive it.
                raise NotRetried("the job was ended while its retry was being prepared")
            requeuing.requeue(self.id)

        try:
            _patiently(once)
        except SlurmError as problem:
            raise NotRetried(f"Slurm did not requeue the job: {_said(problem)}") from None
        if self.is_cancelled():
            self.cancel()
            raise NotRetried("the job was cancelled")
        settings = {"MinMemoryNode": memory, "ExcNodeList": exclusion}
        try:
            _patiently(lambda: requeuing.update(self.id, {name: each for name, each in settings.items() if each}))
        except SlurmError as problem:
            if memory:  # With the same memory it would end in the same way. It may well get other nodes by itself.
                self.cancel()
                raise NotRetried(f"Slurm refused more memory, so the job was cancelled: {_said(problem)}") from None


def say(task: Task, message: str) -> None:
    """In its log, which may be full. The output of a step that has outlived the job's shell goes nowhere."""
    with contextlib.suppress(OSError), task.logs[0].open("a", errors="replace") as log:
        log.write(f"hpcjobs: {message}\n")


def _said(problem: SlurmError) -> str:
    return " ".join(str(problem).split())


def _patiently(action: Callable[[], T]) -> T:
    for pause in _PAUSES:
        with contextlib.suppress(SlurmError):
            return action()
        time.sleep(pause)
    return action()
