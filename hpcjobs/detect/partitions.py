"""A partition's keys in the profile, and whether it is closed to the user or used only when named."""

import re
from typing import Any

from hpcjobs.core.findings import note, refusal
from hpcjobs.core.units import short_time, slurm_memory
from hpcjobs.detect.accounts import Accounting
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.detect.members import Members

_STATES = ("up", "down", "drain", "inactive")

_PURPOSE_BY_NAME = {
    "for debugging": re.compile(r"debug|(?<![a-z])(gpu|cpu)?(dbg|dev|devel|develop|development|test|testing)(?![a-z])"),
    "for interactive work": re.compile(r"(?<!non)(?<!non[-_])interact"),
    "preemptible": re.compile(r"scaveng|(?<!no)(?<!non)(?<!no[-_])(?<!non[-_])(?<!un)(preempt|requeue|killable)"),
}


def state_of(partition: Record) -> str:
    state = partition.text("State").lower() or "up"
    if state not in _STATES:
        raise partition.unreadable("State", f"it is not one of {', '.join(_STATES)}")
    return state


def partition_keys(partition: Record, members: Members, facts: Facts, accounting: Accounting) -> dict[str, Any]:
    """Keys that say nothing are None."""
    times = {"max_time": partition.seconds("MaxTime"), "default_time": partition.seconds("DefaultTime")}
    min_nodes = partition.number("MinNodes") or 0
    return {
        "state": None if state_of(partition) == "up" else state_of(partition),
        # One that the input gives no name cannot be asked for by name.
        "sbatch": None if partition.has("PartitionName") else {"partition": False},
        **{key: seconds and short_time(seconds) for key, seconds in times.items()},
        "min_nodes": min_nodes if min_nodes > 1 else None,
        **_size_limits(partition, members),
        "max_cpus_per_node": partition.number("MaxCPUsPerNode"),
        **_memory("max", partition, facts),
        **_memory("default", partition, facts),
        **_per_gpu(partition, members, facts),
        "whole_nodes": gives_whole_nodes(partition, facts) or None,
        **_access("accounts", *(accounting.accounts(partition, key) for key in ("AllowAccounts", "DenyAccounts"))),
        **_access("qos", partition.words("AllowQos"), partition.words("DenyQos")),
        "limits_qos": partition.text("QOS").lower() or None,
    }


def gives_whole_nodes(partition: Record, facts: Facts) -> bool:
    is_exclusive = "exclusive" in partition.words("OverSubscribe") or partition.words("Exclusive") == ["node"]
    return is_exclusive or facts.setting("SelectType").words("SelectType") == ["select/linear"]


def gpu_total(partition: Record) -> int | None:
    return partition.nested("TRES").number("gres/gpu")


def _size_limits(partition: Record, members: Members) -> dict[str, int | None]:
    stated = partition.number("MaxNodes")
    if members.is_complete and members.size:
        return {"max_nodes": stated}
    # Totals say nothing of any one node, but no job can have more than there is.
    bounds = [bound for bound in (stated, members.size) if bound is not None]
    return {"max_nodes": min(bounds, default=None), "max_gpus": gpu_total(partition)}


def _memory(kind: str, partition: Record, facts: Facts) -> dict[str, str]:
    """Either form in a partition replaces both of the cluster's. scontrol shows "not set" as PerNode=UNLIMITED."""
    per_cpu, per_node = (f"{kind[:3].title()}MemPer{unit}" for unit in ("CPU", "Node"))
    is_own = partition.has(per_cpu) or partition.memory(per_node)
    for key, unit in ((per_cpu, "cpu"), (per_node, "node")):
        if amount := (partition if is_own else facts.setting(key)).memory(key):
            return {f"{kind}_memory_per_{unit}": slurm_memory(amount)}
    return {}


def _per_gpu(partition: Record, members: Members, facts: Facts) -> dict[str, Any]:
    """The site's defaults, unless they would leave some GPUs of a node without any CPUs or memory."""

    def holders(key: str) -> list[Record]:
        found = (partition, partition.nested("JobDefaults"), facts.setting(key))
        return [each for each in (*found, facts.setting("JobDefaults").nested("JobDefaults")) if each.text(key)]

    cpus = next((holder.number("DefCpuPerGPU") for holder in holders("DefCpuPerGPU")), None)
    memory = next((holder.memory("DefMemPerGPU") for holder in holders("DefMemPerGPU")), None)
    sizes = [(nodes, sum(pool.number for pool in nodes.gpus)) for nodes in members.types if nodes.gpus]
    if members.types and not sizes:
        return {}
    keys: dict[str, Any] = {}
    if cpus and all(nodes.cpus is None or cpus * gpus <= nodes.cpus for nodes, gpus in sizes):
        keys["cpus_per_gpu"] = cpus
    if memory and all(memory * gpus <= (nodes.memory or 0) for nodes, gpus in sizes):
        keys["memory_per_gpu"] = slurm_memory(memory)
    return keys


def _access(kind: str, allowed: list[str], denied: list[str]) -> dict[str, list[str] | None]:
    """Slurm ignores the list of denied names where there is one of allowed names."""
    return {f"deny_{kind}": denied or None} if allowed in ([], ["all"]) else {f"allow_{kind}": allowed}


def open_partitions(facts: Facts) -> dict[str, Record]:
    """As sinfo does, leave out those that the user's groups may not use."""
    user = facts.user
    restricted = {
        name: record
        for name, record in facts.partitions.items()
        if record.words("AllowGroups") not in ([], ["all"]) or record.is_on("RootOnly")
    }
    if user is None:
        if restricted:
            message = f"only some Unix groups may use {some_of(restricted)}, and the files do not list your groups"
            facts.notes.append(note("restricted-partition", facts.place, message, "remove those that you may not use"))
        return dict(facts.partitions)
    is_exempt = user.name in ("root", facts.setting("SlurmUser").text("SlurmUser").partition("(")[0])
    closed = [
        name
        for name, record in restricted.items()
        if not is_exempt and (record.is_on("RootOnly") or user.groups.isdisjoint(record.names("AllowGroups")))
    ]
    fix = "ask the site for access, then detect again"
    if len(closed) == len(facts.partitions):
        raise refusal("no-partitions", facts.place, f"your groups may use none of {some_of(closed)}", fix)
    if closed:
        message = f"left out, since your groups may not use them: {some_of(closed)}"
        facts.notes.append(note("restricted-partition", facts.place, message, fix))
    return {name: record for name, record in facts.partitions.items() if name not in closed}


def default_partition(facts: Facts) -> str | None:
    """Of several, Slurm takes the last."""
    marked = [name for name, record in facts.partitions.items() if record.is_on("Default")]
    return max(reversed(marked), key=lambda name: facts.partitions[name].is_reported, default=None)


def only_when_named(
    partitions: dict[str, Record], members: dict[str, Members], facts: Facts, accounting: Accounting
) -> dict[str, str]:
    """With the reason for each. A partition stays on offer if it is the only way to some kind of GPU."""
    reserved = {name: "it needs a reservation" for name, record in partitions.items() if record.is_on("ReqResv")}
    default = default_partition(facts)
    purposes = {name: purpose for name, purpose in purposes_of(partitions, facts).items() if name != default}
    ordinary = [
        members[name]
        for name, record in partitions.items()
        if not purposes.get(name) and name not in reserved and members[name].size != 0
        if state_of(record) == "up" and accounting.may_use(name, record)
    ]
    kinds = set().union(*map(_gpu_kinds, ordinary))
    hosts = frozenset().union(*(each.hosts for each in ordinary))

    def is_spare(own: Members) -> bool:
        return bool(ordinary) and (
            _gpu_kinds(own) <= kinds if own.is_complete else bool(own.hosts) and own.hosts <= hosts
        )

    return {name: purpose for name, purpose in purposes.items() if purpose and is_spare(members[name])} | reserved


def _gpu_kinds(members: Members) -> set[object]:
    pools = (pool for nodes in members.types for pool in nodes.gpus)
    return {(pool.gpu.name, pool.gpu.mig, (pool.memory,) if pool.memory else pool.gpu.sizes) for pool in pools}


def purpose_by_name(name: str) -> str | None:
    return next((purpose for purpose, pattern in _PURPOSE_BY_NAME.items() if pattern.search(name.lower())), None)


def purposes_of(partitions: dict[str, Record], facts: Facts) -> dict[str, str | None]:
    """None for a partition that takes ordinary jobs."""
    preemptible = _preemptible(facts)
    return {
        name: purpose_by_name(name)
        or ("preemptible" if name in preemptible else "hidden" if record.is_on("Hidden") else None)
        for name, record in partitions.items()
    }


def _preemptible(facts: Facts) -> set[str]:
    """Under preempt/qos the job's QOS decides, whatever mode the partition shows."""
    if facts.setting("PreemptType").words("PreemptType") not in ([], ["preempt/partition_prio"]):
        return set()
    tiers = {name: record.number("PriorityTier") for name, record in facts.partitions.items()}
    highest = max(1 if tier is None else tier for tier in tiers.values())

    def modes(record: Record) -> list[str]:
        return record.words("PreemptMode") or facts.setting("PreemptMode").words("PreemptMode")

    return {
        name
        for name, record in facts.partitions.items()
        if (1 if (tier := tiers[name]) is None else tier) < highest
        and {"cancel", "requeue", "suspend"} & {*modes(record)}
    }
