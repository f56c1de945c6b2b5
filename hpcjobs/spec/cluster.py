"""The keys of a cluster profile. docs/profiles.md describes each."""

from dataclasses import field, replace

from hpcjobs.core.findings import Place
from hpcjobs.hardware.builds import Build
from hpcjobs.spec import readers as read
from hpcjobs.spec.readers import BadValue, Reading, frozen, key, optional
from hpcjobs.spec.recipe import Container, gpu_type, gpus_longhand, hook, modules, torch_build
from hpcjobs.spec.slurm_options import Options, options
from hpcjobs.spec.tree import Node, Null, Origins, Scalar

_amount = read.whole_number(0)
_gpu_request = read.choice("gres", "gpus-per-node", "gpus", "none")


@frozen
class GpuPool:
    """The GPUs of one kind in a node. `slurm_name` is empty when Slurm knows them by no type."""

    type: str = key(gpu_type, "")
    count: int = key(_amount, 1)
    or_more: bool = key(read.boolean, False)
    memory: int | None = optional(read.memory)
    slurm_name: str | None = optional(read.line)


def _with_slurm_name(pool: GpuPool, written: Node | None) -> GpuPool:
    if isinstance(written, Null):
        return replace(pool, slurm_name="")
    return replace(pool, slurm_name=written.text) if isinstance(written, Scalar) else pool


@read.takes({"type": ["string", "integer"]}, GpuPool)
def _pool(node: Node, reading: Reading) -> GpuPool:
    longhand = gpus_longhand(node) if isinstance(node, Scalar) else node
    return _with_slurm_name(read.record(GpuPool)(longhand, reading), read.entries_of(longhand).get("slurm_name"))


@frozen
class NodeType:
    """Nodes that are alike. A figure that is left out is unknown, and nothing is refused on it."""

    count: int | None = optional(read.count)
    cpus: int | None = optional(read.count)
    threads_per_core: int = key(read.count, 1)
    memory: int | None = optional(read.memory)
    gpus: tuple[GpuPool, ...] = key(read.listing(_pool), ())
    slurm_name: str | None = optional(read.line)
    gpu_memory_gres: str | None = optional(read.matching(r"(?i)[\w.-]+:\d{1,12}[kmgt]?", "a GRES", "`gpumem:80G`"))
    driver: str | None = optional(read.version)
    features: tuple[str, ...] | None = optional(read.names)

    @property
    def gpu_count(self) -> int:
        return sum(pool.count for pool in self.gpus)


@read.takes(NodeType)
def _node_type(node: Node, reading: Reading) -> NodeType:
    nodes = read.record(NodeType)(node, reading)
    written = read.entries_of(node).get("slurm_name")
    if isinstance(written, Scalar) and len(nodes.gpus) > 1:
        fix = "name each: `gpus: [{type: a100, count: 2, slurm_name: ...}, ...]`"
        raise BadValue("one `slurm_name` cannot name several kinds of GPU", fix)
    pools = (_with_slurm_name(pool, written) for pool in nodes.gpus if pool.count)
    named = (replace(pool, slurm_name=pool.type) if pool.slurm_name is None else pool for pool in pools)
    return replace(nodes, gpus=tuple(named))


@frozen
class Limits:
    """What one job may ask for, in a partition, a QOS or an account."""

    max_time: int | None = optional(read.duration)
    min_nodes: int | None = optional(_amount)
    max_nodes: int | None = optional(_amount)
    min_cpus: int | None = optional(_amount)
    max_cpus: int | None = optional(_amount)
    min_gpus: int | None = optional(_amount)
    max_gpus: int | None = optional(_amount)
    min_memory: int | None = optional(read.memory)
    max_memory: int | None = optional(read.memory)
    max_cpus_per_node: int | None = optional(_amount)
    max_gpus_per_node: int | None = optional(_amount)
    max_memory_per_node: int | None = optional(read.memory)
    max_gpus_by_type: dict[str, int] = key(read.mapping(_amount), {})
    max_submitted_jobs: int | None = optional(_amount)


@frozen
class Qos(Limits):
    overrides: tuple[str, ...] = key(read.listing(read.choice("max_time", "min_nodes", "max_nodes", "limits_qos")), ())


@frozen
class Account(Limits):
    qos: tuple[str, ...] | None = optional(read.names)
    default_qos: str | None = optional(read.line)


@frozen
class AccountAccess(Account):
    """An account; with `partitions` it may be used in those alone, on the terms given there."""

    partitions: dict[str, Account] | None = optional(read.mapping(read.record(Account)))


@frozen
class Partition(Limits):
    default: bool = key(read.boolean, False)
    auto: bool = key(read.boolean, True)
    state: str = key(read.choice("up", "down", "drain", "inactive"), "up")
    default_time: int | None = optional(read.duration)
    max_memory_per_cpu: int | None = optional(read.memory)
    default_memory_per_cpu: int | None = optional(read.memory)
    default_memory_per_node: int | None = optional(read.memory)
    cpus_per_gpu: int | None = optional(read.count)
    memory_per_gpu: int | None = optional(read.memory)
    max_cpus_per_gpu: int | None = optional(read.count)
    whole_nodes: bool = key(read.boolean, False)
    gpu_request: str | None = optional(_gpu_request)
    sbatch: Options = key(options, {})
    modules: tuple[str, ...] = key(modules, ())
    account_suffix: str = key(read.line, "")
    allow_accounts: tuple[str, ...] | None = optional(read.names)
    deny_accounts: tuple[str, ...] = key(read.names, ())
    allow_qos: tuple[str, ...] | None = optional(read.names)
    deny_qos: tuple[str, ...] = key(read.names, ())
    limits_qos: str | None = optional(read.line)
    node_types: tuple[NodeType, ...] = key(read.listing(_node_type), ())


@frozen
class CustomCard:
    capability: str | None = optional(read.matching(r"\d{1,2}\.\d", "a compute capability", "`8.6`"))
    gfx: str | None = optional(read.matching(r"gfx[0-9a-f]+", "an AMD target", "`gfx90a`"))
    memory: int | None = optional(read.memory)
    aliases: tuple[str, ...] = key(read.lines, ())


@frozen
class Condition:
    """All that is given must hold. Patterns are shell globs."""

    modules: tuple[str, ...] = key(read.lines, ())
    conda: str | None = optional(read.line)
    venv: str | None = optional(read.line)
    partition: str | None = optional(read.line)
    launcher: str | None = optional(read.line)
    exclusive: bool | None = optional(read.boolean)
    min_nodes: int = key(read.count, 1)
    min_gpus: int = key(_amount, 0)


@frozen
class Advice:
    when: Condition = key(read.record(Condition), Condition())
    message: str = key(read.text, "")
    fix: str = key(read.text, "")


@read.takes(read.names)
def _option_names(node: Node, reading: Reading) -> tuple[str, ...]:
    return tuple(name.lstrip("-") for name in read.names(node, reading))


@frozen
class Cluster:
    name: str = key(read.line, "")
    extends: tuple[str, ...] = key(read.lines, ())
    description: str = key(read.text, "")
    source: tuple[str, ...] = key(read.listing(read.text), ())
    unverified: tuple[str, ...] = key(read.listing(read.text), ())
    slurm_version: str | None = optional(read.version)
    gpu_request: str = key(_gpu_request, "gres")
    require_account: bool = key(read.boolean, False)
    require_time: bool = key(read.boolean, False)
    require_gpu_type: bool = key(read.boolean, False)
    has_more_partitions: bool = key(read.boolean, False)
    all_partitions_must_fit: bool = key(read.boolean, False)
    forbid: tuple[str, ...] = key(_option_names, ())
    max_array_size: int | None = optional(_amount)
    max_array_tasks: int | None = optional(read.count)
    defaults: Node | None = optional(read.raw)
    setup: str = key(hook, "")
    module_init: str | None = optional(read.line)
    conda_init: str | None = optional(read.line)
    conda_activate: str = key(read.choice("conda activate", "source activate"), "conda activate")
    container: Container = key(read.record(Container), Container())
    container_modules: tuple[str, ...] = key(modules, ())
    conda_modules: tuple[str, ...] = key(modules, ())
    master_address: str | None = optional(read.line)
    torch_modules: dict[str, Build] = key(read.mapping(torch_build), {})
    gpus: dict[str, CustomCard] = key(read.mapping(read.record(CustomCard)), {})
    advice: dict[str, Advice] = key(read.mapping(read.record(Advice, required=("message", "fix"))), {})
    default_account: str | None = optional(read.line)
    accounts: dict[str, AccountAccess] = key(read.mapping(read.record(AccountAccess)), {})
    qos: dict[str, Qos] = key(read.mapping(read.record(Qos)), {})
    partitions: dict[str, Partition] = key(read.mapping(read.record(Partition)), {})
    origins: Origins = field(default=Origins(Place("profile"), {}), compare=False)


read_cluster = read.record(Cluster)
