"""Putting a job back in the queue with a change, and asking beforehand whether it could ever start so."""

import os
import re

from hpcjobs.core.units import divide_up, parse_memory
from hpcjobs.slurm.client import SlurmError, call, on_cluster
from hpcjobs.slurm.options import Directives, as_arguments

_BESIDE_THE_POINT = "array begin clusters deadline dependency hold wait".split()


def job_field(job_id: str, field: str, cluster: str | None = None) -> str:
    """As `squeue -O` shows it; for an array, that of its first task."""
    said = call("squeue", *on_cluster(cluster), "-h", "--all", "-t", "all", "-j", job_id, "-O", f"{field}:").stdout
    return next(iter(said.split()), "")


def allocated_memory(job_id: str) -> int | None:
    """MiB a node; None where Slurm does not share memory out."""
    amounts = dict(entry.partition("=")[::2] for entry in job_field(job_id, "tres-alloc").split(","))
    memory = parse_memory(amounts.get("mem", ""))
    return divide_up(memory, int(amounts.get("node", 1))) if memory else None


def memory_per_cpu_limit(partition: str) -> int | None:
    found = re.search(r"\bMaxMemPerCPU=(\d+)", call("scontrol", "--all", "show", "partition", partition).stdout)
    return int(found[1]) if found else None


def dependencies() -> dict[str, list[str]]:
    """For each of the user's jobs and arrays that wait, the conditions that must all be met."""
    said = call("squeue", "-h", "--all", "-t", "PENDING", "-u", str(os.getuid()), "-o", "%F %E").stdout
    rows = (line.partition(" ") for line in re.sub(r"\(\w+\)", "", said).splitlines())
    return {job_id: conditions.split(",") for job_id, _, conditions in rows}


def could_start(directives: Directives, change: Directives) -> bool:
    """`scontrol update` takes any change, also one with which the job would wait for ever."""
    refusal = _refusal({**directives, **change})
    # A refusal that the job would get as it is, such as for a full queue, says nothing about the change.
    return refusal is None or ("configuration" not in refusal and refusal == _refusal(directives))


def _refusal(directives: Directives) -> str | None:
    options = {name: value for name, value in directives.items() if value and name not in _BESIDE_THE_POINT}
    try:
        call("sbatch", "--test-only", *as_arguments(options), stdin="#!/bin/bash\ntrue\n")
    except SlurmError as problem:
        return str(problem)
    return None


def requeue(job_id: str) -> None:
    """It also revives a job that has ended or was cancelled."""
    call("scontrol", "requeue", job_id)


def update(job_id: str, settings: dict[str, object], cluster: str | None = None) -> None:
    """Most settings can be changed only while the job waits, which it does from the moment of its requeue."""
    if settings:
        words = (f"{name}={value}" for name, value in settings.items())
        call("scontrol", *on_cluster(cluster), "update", f"JobId={job_id}", *words)
