"""How far `retry` may raise a job's memory, by its cluster's profile."""

import bisect
from dataclasses import replace

from hpcjobs.planning.job import Job
from hpcjobs.planning.partition import fit

_NO_LIMIT = 2**25  # MiB; more than any node has.


def memory_limit(job: Job) -> int | None:
    """The most MiB a node with which the job still fits where it is placed; None if the profile sets no limit."""
    placed = job.choice.chosen
    names = [name for name in (job.request.partition or placed.partition or "").split(",") if name]
    if not names or placed.violations or not job.cluster.partitions.keys() >= set(names):
        return None

    def is_too_much(memory: int) -> bool:
        request = replace(
            job.pack.request if job.pack else job.request, cpus=placed.share.cpus, memory=memory, memory_per_cpu=None
        )
        fits = (fit(request, name, job.cluster) for name in names)
        return all(each.violations or each.ask.slurm_name != placed.ask.slurm_name for each in fits)

    if not is_too_much(_NO_LIMIT):
        return None
    return bisect.bisect(range(_NO_LIMIT), False, lo=placed.share.held_memory or 1, key=is_too_much) - 1 or None
