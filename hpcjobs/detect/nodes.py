"""What each node offers a job."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from hpcjobs.core.findings import counted, note, warning
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.detect.pools import Pool, gpu_counts, pools_of, with_memory_gres
from hpcjobs.slurm.values import MAX_HOSTS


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
