"""Which nodes are in each partition, and of what types."""

from collections import Counter, defaultdict
from typing import NamedTuple

from hpcjobs.core.findings import note, warning
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.detect.nodes import Hardware, features_of, hardware_by_host
from hpcjobs.slurm.values import satisfies

# Beyond these a profile is no longer readable, and slows every render.
_MOST_TYPES_IN_A_PARTITION = 100
_MOST_TYPES = 2000


class Members(NamedTuple):
    hosts: frozenset[str]
    types: Counter[Hardware]  # Of the hosts that the input describes.
    size: int | None  # None when the input does not tell.

    @property
    def is_complete(self) -> bool:
        return self.types.total() == self.size


def members_by_partition(facts: Facts) -> dict[str, Members]:
    """Partitions that only the nodes name are added to `facts`."""
    hardware = hardware_by_host(facts)
    hosts = {name: _hosts(record, facts) for name, record in facts.partitions.items()}
    hosts |= _partitions_of_nodes(facts)
    most = max(min(_MOST_TYPES_IN_A_PARTITION, _MOST_TYPES // len(hosts)), 4)
    members, merged = {}, []
    for name, listed in hosts.items():
        own = [host for host in listed or () if host in hardware or host not in facts.nodes]
        types = Counter(hardware[host] for host in own if host in hardware)
        if len(types) > most:
            types = _fewer(types, most)
            merged.append(name)
        members[name] = Members(frozenset(own), types, None if listed is None else len(own))
    if merged:
        message = f"the nodes of {some_of(merged)} differ in too many ways to list, so some are merged"
        facts.notes.append(note("nodes-merged", facts.place, message, "add the `features` that you select nodes by"))
    _note_missing_nodes(members, facts)
    return members


def _hosts(partition: Record, facts: Facts) -> list[str] | None:
    hosts: list[str] = []
    for name in dict.fromkeys(partition.hosts("Nodes")):
        if name.upper() == "ALL":
            return list(facts.nodes) or None
        hosts += _node_set(facts.node_sets[name], facts) if name in facts.node_sets else [name]
    return list(dict.fromkeys(hosts)) if hosts or facts.nodes or partition.is_reported else None


def _node_set(node_set: Record, facts: Facts) -> list[str]:
    hosts = list(facts.nodes) if node_set.text("Nodes").upper() == "ALL" else node_set.hosts("Nodes")
    if wanted := node_set.text("Features"):
        hosts += [host for host, record in facts.nodes.items() if satisfies(features_of(record), wanted)]
    return hosts


def _partitions_of_nodes(facts: Facts) -> dict[str, list[str]]:
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, record in facts.nodes.items() if facts.user is None else ():
        for name in record.names("Partitions"):
            if name not in facts.partitions:
                hosts[name].append(host)
    fix = "add the output of `scontrol -a show partition`"
    if hosts:
        message = f"only the nodes' records name {some_of(hosts)}: limits, the default and any other nodes are unknown"
        facts.notes.append(warning("incomplete-input", facts.place, message, fix))
        facts.partitions.update({name: Record({"partitionname": name}, facts.place) for name in hosts})
    elif not facts.partitions:
        message = "no partition is named, so all nodes are put in one that stands for the cluster's default"
        facts.notes.append(warning("incomplete-input", facts.place, message, fix))
        facts.partitions["default"] = Record({"default": "yes"}, facts.place)
        hosts["default"] = list(facts.nodes)
    return hosts


def _fewer(types: Counter[Hardware], most: int) -> Counter[Hardware]:
    """Forget features, and then differences in memory. Neither makes the profile refuse more."""
    plain: Counter[Hardware] = Counter()
    for hardware, count in types.items():
        plain[hardware._replace(features=None)] += count
    if len(plain) <= most:
        return plain
    alike: dict[Hardware, list[Hardware]] = defaultdict(list)
    for hardware in plain:
        alike[hardware._replace(memory=(hardware.memory or 0).bit_length())].append(hardware)
    return Counter(
        {max(each, key=lambda nodes: nodes.memory or 0): sum(plain[nodes] for nodes in each) for each in alike.values()}
    )


def _note_missing_nodes(members: dict[str, Members], facts: Facts) -> None:
    fix = "add `node_types` by hand" if facts.user else "add the whole output of `scontrol -a show node`"
    if names := [name for name, each in members.items() if not each.is_complete and not each.types]:
        message = f"no node of {some_of(names)} is described, so CPUs, memory and GPU models are not checked there"
        facts.notes.append(warning("incomplete-input", facts.place, message, fix))
    if names := [name for name, each in members.items() if not each.is_complete and each.types]:
        message = f"only some nodes of {some_of(names)} are described; a job that needs another kind would be refused"
        facts.notes.append(warning("incomplete-input", facts.place, message, fix))
