"""What each node has left for a new job, by `scontrol --details --oneliner show node`."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from hpcjobs.core.findings import Place
from hpcjobs.detect.facts import Record, User
from hpcjobs.detect.pools import Pool, gpu_counts, pools_of, typed_pools
from hpcjobs.hardware.catalogue import is_recognised
from hpcjobs.slurm.values import parse_gres

# Only these are read, since a large cluster prints half a million fields.
_FIELD = re.compile(
    r" (CPU(?:Alloc|Efctv|Tot)|AvailableFeatures|Gres(?:Used)?|RealMemory|AllocMem|MemSpecLimit|State|Owner|MCS_label"
    r"|Partitions)=(\S*)"
)
_GRES_IN_USE = re.compile(r"(?<![^,])((?:gpu|shard|mps)(?::[^,(]*)?)(?:\(([^)]*)\))?(?:,|$)")
# A node that is powered down is started for the job. A planned one takes a job that ends before its next one starts.
_TAKES_JOBS = re.compile(
    r"(IDLE|MIXED)(\+(CLOUD|DYNAMIC\w*|PLANNED|COMPLETING|POWER(ED)?_DOWN|POWER(ING)?_UP|REBOOT_REQUESTED))*"
)
_LEAST_MIB = 1000  # With less, hardly a job can start.


class Node(NamedTuple):
    name: str
    partitions: tuple[str, ...]
    features: str
    gpus: tuple[tuple[Pool, int], ...]  # With how many of each a new job can have.
    cpus: int  # That a new job can have.
    memory: int
    is_empty: bool


def read_nodes(output: str, user: User, reserved: Collection[str] = ()) -> Iterator[Node]:
    for line in output.split("\n"):
        if not line.startswith("NodeName="):
            continue
        fields = dict(reversed(_FIELD.findall(line)))  # The first of each, since free text comes last.
        if fields.get("State", "").startswith("FUTURE"):
            continue
        name, held = line.partition(" ")[0].removeprefix("NodeName="), _number(fields, "CPUAlloc")
        taken = _number(fields, "AllocMem")
        memory = _number(fields, "RealMemory") - _number(fields, "MemSpecLimit") - taken
        is_open = name not in reserved and _is_open(fields, user) and (not taken or memory >= _LEAST_MIB)
        cpus = max((_number(fields, "CPUEfctv") or _number(fields, "CPUTot")) - held, 0) if is_open else 0
        gres, features = fields.get("Gres", ""), fields.get("AvailableFeatures", "")
        pools = _typed_pools(gres)
        if not all(pool.gpu.is_model for pool in pools):
            # Some sites give each node a feature of its own, which would defeat the cache.
            pools = _named_pools(gres, tuple(filter(_may_name_a_card, features.split(","))))
        used = fields.get("GresUsed", gres if held else "")
        gpus = tuple((pool, _unused(pool, used) if cpus else 0) for pool in pools)
        yield Node(name, tuple(fields.get("Partitions", "").split(",")), features, gpus, cpus, memory, not held)


def reserved_nodes(output: str, until: float = 0) -> set[str]:
    """From `scontrol --oneliner show reservation`. A node's own state tells it only some seconds later.

    Reservations that start before `until` count too, if their times are in seconds since 1970.
    """
    found = re.findall(r"(?m)^ReservationName=.* StartTime=(\d+ )?.*\bNodes=(\S+) .* State=(\w+)", output)
    lists = [nodes for start, nodes, state in found if state == "ACTIVE" or (start and int(start) < until)]
    place = Place("scontrol show reservation")
    return {host for text in lists for host in Record({"nodes": text}, place).hosts("Nodes")}


def _number(fields: dict[str, str], key: str) -> int:
    text = fields.get(key, "")
    return int(text) if text.isdecimal() else 0


def _is_open(fields: dict[str, str], user: User) -> bool:
    """`--exclusive=user` gives a node an owner, and `--exclusive=mcs` a label."""
    owner, label = fields.get("Owner", "N/A").partition("(")[0], fields.get("MCS_label", "N/A")
    return (
        _TAKES_JOBS.fullmatch(fields.get("State", "")) is not None
        and owner in ("N/A", user.name)
        and (label in ("N/A", user.name) or label in user.groups)
    )


@functools.cache
def _typed_pools(gres: str) -> tuple[Pool, ...]:
    return tuple(typed_pools(gpu_counts(gres)))


@functools.cache
def _may_name_a_card(feature: str) -> bool:
    return "gpu_" in feature.lower() or is_recognised(re.split("[:=]", feature)[-1])


@functools.cache
def _named_pools(gres: str, features: tuple[str, ...]) -> tuple[Pool, ...]:
    return pools_of(gpu_counts(gres), Counter(), list(features), None)


@functools.cache
def _unused(pool: Pool, gres_used: str) -> int:
    """A card that is shared out in shards or by MPS cannot be had whole."""
    unused = pool.number
    for text, details in _GRES_IN_USE.findall(gres_used.replace(":(null)", "")):
        entry = parse_gres(text)
        if entry.type == pool.slurm_name or "" in (entry.type, pool.slurm_name):
            # Slurm 24.11 lists the shares of each card, as in `(3/4,0/4)`. In 22.05 the number counts cards.
            is_by_card = entry.name != "gpu" and "/" in details and not details.startswith("IDX")
            unused -= len(re.findall(r"[1-9]\d*/", details)) if is_by_card else entry.number
    return max(unused, 0)
