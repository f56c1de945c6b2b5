"""The Slurm job that this code runs in: what it may be given, and putting it back in the queue."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from hpcjobs.core.units import divide_up, slurm_memory
from hpcjobs.diagnosis.cures import more_memory
from hpcjobs.lifecycle.retry.member import Member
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
    members: list[Member]
    most_retries: int
    max_memory: int | None  # The recipe's, in MiB a node, for each slot.
    memory_limit: int | None  # The profile's, for the whole job.
    slots: int  # The points that a pack runs at once; else 1.

    @property
    def wanted_memory(self) -> int | None:
        """For the whole job, after its retries."""
        raised = (start.memory for member in self.members for start in member.starts if start.memory)
        return max(raised, default=0) * self.slots or None

    @property
    def bad_nodes(self) -> list[str]:
        return [node for member in self.members for start in member.starts for node in start.bad_nodes]

    def in_slurm(self) -> SlurmJob:
        def ask() -> SlurmJob:
            listing = jobs_with_id(None, self.id)
            for job in (job for job in (listing.jobs if listing else ()) if job.id == self.id):
                return job
            raise SlurmError(f"squeue does not list job {self.id}")

        return _patiently(ask)

    def is_cancelled(self) -> bool:
        return all(member.is_cancelled for member in self.members)

    def cancel(self) -> None:
        _patiently(lambda: cancel_jobs([self.id], None))

    def memory(self) -> int | None:
        return _patiently(lambda: requeuing.allocated_memory(self.id))

    def raised_memory(self) -> int:
        """For each slot: as much of `more_memory` as the recipe, the profile and the controller allow."""
        had = (self.memory() or 0) // self.slots
        if not had:
            raise NotRetried("Slurm does not share memory out here, so the job cannot ask for more")
        if self.max_memory and had >= self.max_memory:
            raise NotRetried(f"the job had {slurm_memory(had)} of memory, and `max_memory` allows no more")
        per_cpu = _patiently(lambda: requeuing.memory_per_cpu_limit(requeuing.job_field(self.id, "Partition")))

        def is_possible(each: int) -> bool:
            # Over MaxMemPerCPU Slurm adds CPUs, but its test does not see whether a node has that many.
            cpus: Directives = {"mincpus": str(divide_up(each * self.slots, per_cpu))} if per_cpu else {}
            return self._could_start({"mem": str(each * self.slots), "mem-per-cpu": "", "mem-per-gpu": "", **cpus})

        memory = min(filter(None, (more_memory(had), self.max_memory, (self.memory_limit or 0) // self.slots)))
        if memory > had and not is_possible(memory):
            memory, too_much = had, memory
            for _ in range(_HALVINGS):
                middle = (memory + too_much) // 2
                memory, too_much = (middle, too_much) if is_possible(middle) else (memory, middle)
        if memory <= had:
            raise NotRetried(f"the job had {slurm_memory(had)} of memory, and its partition allows no more")
        return memory

    def exclusion(self) -> str | None:
        """Its own `--exclude`, and the nodes that have failed it. None if it could not start without them."""
        own = self.members[0].task.job.directives.get("exclude")
        listed = ",".join(dict.fromkeys([*([str(own)] if own else []), *self.bad_nodes]))
        return listed if self._could_start({"exclude": listed}) else None

    def _could_start(self, change: Directives) -> bool:
        return requeuing.could_start(self.members[0].task.job.directives, change)

    def requeue(self, state: str, memory: int | None, exclusion: str | None) -> None:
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
            raise NotRetried(f"Slurm did not requeue the job: {in_one_line(problem)}") from None
        if self.is_cancelled():
            self.cancel()
            raise NotRetried("the job was cancelled")
        settings = {"MinMemoryNode": memory, "ExcNodeList": exclusion}
        try:
            _patiently(lambda: requeuing.update(self.id, {name: each for name, each in settings.items() if each}))
        except SlurmError as problem:
            if memory:  # With the same memory it would end in the same way. It may well get other nodes by itself.
                self.cancel()
                raise NotRetried(
                    f"Slurm refused more memory, so the job was cancelled: {in_one_line(problem)}"
                ) from None


def in_one_line(problem: SlurmError) -> str:
    return " ".join(str(problem).split())


def _patiently(action: Callable[[], T]) -> T:
    for pause in _PAUSES:
        with contextlib.suppress(SlurmError):
            return action()
        time.sleep(pause)
    return action()
