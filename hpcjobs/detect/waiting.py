"""The jobs that wait for GPUs."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from hpcjobs.slurm.client import pending_jobs
from hpcjobs.slurm.values import parse_array, parse_gres, satisfies, split_gres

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

    def may_take(self, slurm_type: str, features: Collection[str], is_whole_node: bool) -> bool:
        """`features` has a list for each kind of node with such GPUs."""
        has_type = not self.types.isdisjoint(("", slurm_type.lower())) if self.types else is_whole_node
        return has_type and (
            not self.constraint or any(satisfies(each.split(","), self.constraint) for each in features)
        )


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
            demands.setdefault(name, Counter())[demand] += rows * (sum(map(len, parse_array(tasks) or ())) or 1)
    return demands
