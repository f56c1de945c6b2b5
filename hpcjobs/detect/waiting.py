"""The jobs that wait for GPUs."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from hpcjobs.slurm.client import pending_jobs
from hpcjobs.slurm.values import feature_names, parse_array, parse_gres, satisfies, split_gres

_FIELDS = "ArrayTaskID Partition Reason Feature tres-per-job tres-per-node tres-per-socket tres-per-task".split()
# Such a job would not take a GPU that came free.
_WAITS_FOR_SOMETHING_ELSE = re.compile(
    r"held|hold|^(Dependency|BeginTime|JobArrayTaskLimit|QOS|Assoc|Max|Account|Invalid|BadConstraints|Licenses"
    r"|Reservation|Partition(Time|Node|Config))",
    re.IGNORECASE,
)


class Demand(NamedTuple):
    types: frozenset[str]  # Slurm's, in lower case; the empty one is any. With none, the job asks for no GPU.
    constraint: str


class Queue(NamedTuple):
    """A partition's pending jobs."""

    rivals: int = 0  # They would take what came free.
    new: int = 0  # The scheduler has not looked at them yet.
    others: int = 0


def queues_by_partition(timeout: float) -> dict[str, Queue]:
    """Raises SlurmError."""
    counts: dict[str, Counter[str]] = {}
    for (tasks, partitions, reason, *_), rows in pending_jobs(_FIELDS, timeout).items():
        kind = "others" if _WAITS_FOR_SOMETHING_ELSE.search(reason) else "new" if reason == "None" else "rivals"
        for name in partitions.split(","):
            counts.setdefault(name, Counter())[kind] += rows * _size(tasks)
    return {name: Queue(**count) for name, count in counts.items()}


def _size(array: str) -> int:
    return sum(map(len, parse_array(array) or ())) or 1


def count_rivals(demands: Counter[Demand], slurm_type: str, features: Collection[str], has_whole_nodes: bool) -> int:
    """The jobs that could take a GPU of this type. `features` has the list of each node with such GPUs."""
    asked = {name for demand in demands for name in feature_names(demand.constraint)}
    kinds = {frozenset(asked.intersection(each.split(","))) for each in features} if asked else ()

    def could_take(demand: Demand) -> bool:
        has_type = not demand.types.isdisjoint(("", slurm_type.lower())) if demand.types else has_whole_nodes
        return has_type and (not demand.constraint or any(satisfies(each, demand.constraint) for each in kinds))

    return sum(jobs for demand, jobs in demands.items() if could_take(demand))


def demands_by_partition() -> dict[str, Counter[Demand]]:
    """Each task of an array counts, and a job that names several partitions counts in each. Raises SlurmError."""
    demands: dict[str, Counter[Demand]] = {}
    for (tasks, partitions, reason, constraint, *requests), rows in pending_jobs(_FIELDS).items():
        if _WAITS_FOR_SOMETHING_ELSE.search(reason):
            continue
        entries = map(parse_gres, split_gres(",".join(requests).replace("=", ":")))
        types = frozenset(each.type.lower() for each in entries if each.name in ("gpu", "shard", "mps") and each.number)
        demand = Demand(types, "" if constraint == "(null)" else constraint)
        for name in partitions.split(","):
            demands.setdefault(name, Counter())[demand] += rows * _size(tasks)
    return demands
