"""What each node offers a job, its GPUs included, and which nodes are in each partition."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from hpcjobs.core.findings import counted, note, warning
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.hardware.catalogue import Gpu, identify
from hpcjobs.slurm.values import MAX_HOSTS, parse_gres, satisfies, split_gres

# `rack-a10` and `CPU_SKU:2080` name no GPU.
_ABOUT_SOMETHING_ELSE = re.compile(r"cpu|rack|(?<![a-z])row|cab|chassis|switch|leaf|^(no|not|non)[-_]?[a-z]", re.I)
_GPU_MEMORY = re.compile(r"(?:gpu|gpu[-_]?m(?:em(?:ory)?)?|gmem|vram|hbm)[-_:=]?([0-9]{1,3})(?:gi?b?)?", re.I)
_ANY_SIZE = re.compile(r"(?<![0-9.])([0-9]{1,3})gi?b?$", re.I)
_MEMORY_GRES = re.compile(r"(?:min[-_]?)?(?:(?:gpu|g|cuda)[-_]?(?:mem(?:ory)?|v?ram)|vram|hbm)(?:[-_]?[gm]i?b)?")
_MODEL_NAME = re.compile(r"[A-Za-z0-9][\w.+-]*")

# Beyond these a profile is no longer readable, and slows every render.
_MOST_TYPES_IN_A_PARTITION = 100
_MOST_TYPES = 2000


class Pool(NamedTuple):
    type: str  # What the catalogue is asked for; empty when nothing names the card.
    number: int
    slurm_name: str  # Empty when Slurm knows the card by no type.
    memory: int | None = None
    capability: str | None = None  # From a feature, for a card that the catalogue lacks.

    @property
    def gpu(self) -> Gpu:
        return identify(self.type)

    @property
    def is_unknown(self) -> bool:
        return not self.gpu.is_known and not self.capability


def gpu_counts(gres: str) -> Counter[str]:
    """By Slurm's type. Shards, MPS and every other resource are left out."""
    counts: Counter[str] = Counter()
    for entry in map(parse_gres, split_gres(gres)):
        if entry.name == "gpu" and entry.number:
            counts[entry.type] += entry.number
    return counts


def typed_pools(counts: Counter[str]) -> list[Pool]:
    return [Pool(name if _MODEL_NAME.fullmatch(name) else "", number, name) for name, number in sorted(counts.items())]


def pools_of(counts: Counter[str], devices: Counter[str], features: list[str], memory: int | None) -> tuple[Pool, ...]:
    """`devices` is what gres.conf lists for the node, and `memory` is the node's own."""
    pools = typed_pools(counts)
    if list(counts) == [""] and devices and (len(devices) == 1 or devices.total() == counts[""]):
        pools = [
            Pool(name if _MODEL_NAME.fullmatch(name) else "", number if len(devices) > 1 else counts[""], "")
            for name, number in sorted(devices.items())
        ]
    features = [feature for feature in features if not _ABOUT_SOMETHING_ELSE.search(feature)]
    pools = [pool if pool.gpu.is_model else _named(pool, pools, features) for pool in pools]
    if sum(not pool.gpu.mig for pool in pools) != 1:
        return tuple(pools)  # A size among the features could be any kind's.
    return tuple(pool if pool.gpu.mig else _sized(pool, features, memory) for pool in pools)


def with_memory_gres(pools: tuple[Pool, ...], gres: str) -> tuple[tuple[Pool, ...], str | None]:
    """The size that a GRES such as `gpumem:no_consume:80G` gives the cards, and the request for cards of that size."""
    entry = next((each for each in split_gres(gres) if _MEMORY_GRES.fullmatch(parse_gres(each).name)), "")
    number = parse_gres(entry).number
    if number < 2:
        return pools, None
    # Sites count in bytes, MB or GB. No card is so small or so large that these could be confused.
    mib = number // 1024**2 if number >= 1024**3 else number if number >= 1024 else number * 1024
    is_a_label = "no_consume" in entry.lower()  # What jobs use up may instead be the sum over the node's cards.
    request = f"{entry.strip().partition(':')[0]}:{entry.strip().rpartition(':')[2]}"
    if len(pools) != 1 or pools[0].gpu.mig:
        return pools, request if is_a_label else None
    each = _listed_size(pools[0], mib)
    summed = None if is_a_label or pools[0].number == 1 else _listed_size(pools[0], mib // pools[0].number)
    size = each or mib if is_a_label else None if each and summed else each or summed
    return (pools[0]._replace(memory=size or pools[0].memory),), request if size and not summed else None


def _listed_size(pool: Pool, mib: int) -> int | None:
    """A card has a little less to give than its name says."""
    return next((size for size in pool.gpu.sizes if 0.9 < mib / size <= 1.02), None)


def _named(pool: Pool, pools: list[Pool], features: list[str]) -> Pool:
    """A card that its type does not identify, named after the only model that it can be."""
    names = [re.split("[:=]", feature)[-1] for feature in features]
    models = {identify(name).name: name for name in reversed(names) if _is_whole_card(name)}
    siblings = {other.gpu.name for other in pools if other.gpu.is_model}
    if pool.gpu.mig:
        parents = siblings or set(models)
        return pool._replace(type=f"{min(parents)}_{pool.type}") if len(parents) == 1 else pool
    if sum(not other.gpu.is_model and not other.gpu.mig for other in pools) > 1:
        return pool
    candidates = [name for model, name in models.items() if model not in siblings]
    chips = [name for name in names if _MODEL_NAME.fullmatch(name) and identify(name).is_known and not models]
    if len(candidates or chips) == 1 and (candidates or not pool.gpu.is_known):
        return pool._replace(type=(candidates or chips)[0])
    labelled = dict(re.findall(r"(?i)\bgpu_(sku|cc)[:=](\S+)", " ".join(features).lower()))
    if len(pools) == 1 and not candidates and _MODEL_NAME.fullmatch(labelled.get("sku", "")):
        capability = re.fullmatch(r"[0-9]{1,2}\.[0-9]", labelled.get("cc", ""))
        return pool._replace(type=labelled["sku"], capability=capability[0] if capability else None)
    return pool


def _is_whole_card(name: str) -> bool:
    return bool(_MODEL_NAME.fullmatch(name)) and identify(name).is_model and not identify(name).mig


def _sized(pool: Pool, features: list[str], node_memory: int | None) -> Pool:
    known = pool.gpu.sizes
    sizes = {int(match[1]) * 1024 for feature in features if (match := _GPU_MEMORY.fullmatch(feature))}
    if known:
        for feature in features:
            if identify(feature).name == pool.gpu.name and len(identify(feature).sizes) == 1:
                sizes.update(identify(feature).sizes)
            elif (match := _ANY_SIZE.search(feature)) and not re.search("mem|ram|mig|ssd|disk|ib|eth", feature, re.I):
                # A bare size may be the node's own memory.
                sizes.update(
                    size for size in [int(match[1]) * 1024] if not 0.85 < (node_memory or 0) / (size or 1) < 1.05
                )
        sizes &= set(known)
    else:
        sizes = {size for size in sizes if size > 8 * 1024}  # `gpu4` and `gpu8` may count cards.
    return pool._replace(memory=min(sizes)) if len(sizes) == 1 and len(known) != 1 else pool


class Hardware(NamedTuple):
    """None is unknown."""

    cpus: int | None = None
    threads_per_core: int = 1
    memory: int | None = None
    gpus: tuple[Pool, ...] = ()
    features: tuple[str, ...] | None = None
    gpu_memory_gres: str | None = None


def hardware_by_host(facts: Facts) -> dict[str, Hardware]:
    """Nodes that are down or drained count, since they come back. FUTURE ones do not exist yet."""
    devices = _devices_by_host(facts)
    seen: dict[object, Hardware] = {}
    hardware = {}
    for host, record in facts.nodes.items():
        if not record.text("State").upper().startswith("FUTURE"):
            own = devices.get(host) or devices.get("") or Counter()
            key = (id(record), tuple(own.items()))
            if key not in seen:
                seen[key] = _hardware(record, own)
            hardware[host] = seen[key]
    _note_gaps(hardware, devices, facts)
    return hardware


def features_of(record: Record) -> list[str]:
    return record.names("AvailableFeatures" if record.has("AvailableFeatures") else "Features")


def _hardware(record: Record, devices: Counter[str]) -> Hardware:
    cpus, threads = _usable_cpus(record)
    real = record.memory("RealMemory") or 1  # 1 is what Slurm assumes of a node that states none.
    reserved = record.memory("MemSpecLimit") or 0
    memory = None if real == 1 else real - reserved if reserved < real else real
    features = features_of(record)
    counts = gpu_counts(record.text("Gres"))
    gpus = pools_of(counts, devices, features, real) if counts else ()
    gpus, memory_gres = with_memory_gres(gpus, record.text("Gres")) if gpus else ((), None)
    return Hardware(cpus, threads, memory, gpus, tuple(sorted(features)), memory_gres)


def _usable_cpus(record: Record) -> tuple[int | None, int]:
    """The CPUs that jobs can have, and how many of them make a core."""
    cpus = record.number("CPUTot" if record.is_reported else "CPUs")
    if not cpus and not any(map(record.has, ("Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore"))):
        return None, 1
    boards, cores, threads = (record.number(key) or 1 for key in ("Boards", "CoresPerSocket", "ThreadsPerCore"))
    sockets = boards * (record.number("SocketsPerBoard") or 0) or record.number("Sockets")
    sockets = sockets or (cpus or 0) // (cores * threads) or boards
    if not cpus or (not record.is_reported and cpus not in (sockets, sockets * cores)):
        cpus = sockets * cores * threads  # Slurm resets a CPUs= that matches neither sockets nor cores.
    if cpus <= sockets * cores:
        threads = 1  # Slurm schedules cores here, and calls them CPUs.
    usable = record.number("CPUEfctv") or cpus - _reserved_cores(record, threads) * threads
    return usable if usable > 0 else cpus, threads


def _reserved_cores(record: Record, threads: int) -> int:
    if count := record.number("CoreSpecCount"):
        return count
    listed = record.text("CpuSpecList")
    ids = record._replace(fields={"cpuspeclist": f"[{listed}]"}).hosts("CpuSpecList") if listed else []
    return len({int(each) // threads for each in ids if each.isdecimal()})


def _devices_by_host(facts: Facts) -> dict[str, Counter[str]]:
    """The typed GPUs of gres.conf. Lines that name no node are under the empty name."""
    devices: dict[str, Counter[str]] = defaultdict(Counter)
    hosts_read = 0
    for line in facts.gres_lines:
        if line.text("Name").lower() == "gpu" and line.text("Type"):
            number = line.number("Count") or len(line.hosts("File")) or 1
            hosts = line.hosts("NodeName") or [""]
            if (hosts_read := hosts_read + len(hosts)) > 8 * MAX_HOSTS:
                raise line.unreadable("NodeName", "gres.conf names too many nodes")
            for host in hosts:
                devices[host][line.text("Type")] += number
    return dict(devices)


def _note_gaps(hardware: dict[str, Hardware], devices: dict[str, Counter[str]], facts: Facts) -> None:
    def nodes_where(holds: Callable[[str], object]) -> tuple[str, Record] | None:
        hosts = list(filter(holds, hardware))
        return (f"{counted(len(hosts), 'node')} ({some_of(hosts, 3)})", facts.nodes[hosts[0]]) if hosts else None

    def unscheduled(host: str) -> set[str]:
        names = {name.lower() for pool in hardware[host].gpus for name in (pool.type, pool.slurm_name)}
        return set() if "" in names else {name for name in devices.get(host, ()) if name.lower() not in names}

    if found := nodes_where(lambda host: hardware[host].memory is None):
        message = f"RealMemory is not set for {found[0]}; Slurm then assumes 1 MB, and starts no job that asks for more"
        facts.notes.append(warning("memory-unknown", found[1].place, message, "leave `memory` out of recipes there"))
    if found := nodes_where(unscheduled):
        types = some_of(name for host in hardware for name in sorted(unscheduled(host)))
        message = f"gres.conf lists {types} for {found[0]}, and the nodes' `Gres` does not, so it is left out"
        facts.notes.append(note("conflicting-input", found[1].place, message, "add it if `scontrol show node` has it"))
    if found := nodes_where(lambda host: not hardware[host].gpus and _counts_gpus(facts.nodes[host])):
        message = f"`CfgTRES` counts GPUs on {found[0]}, and `Gres` has none, so they are left out"
        facts.notes.append(note("conflicting-input", found[1].place, message, "add them if jobs can get them"))


def _counts_gpus(record: Record) -> bool:
    return "gres/gpu" in record.text("CfgTRES") and record.nested("CfgTRES").text("gres/gpu") not in ("", "0")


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
