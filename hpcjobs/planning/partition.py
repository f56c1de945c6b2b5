"""Whether a request fits a partition and why not, and choosing the partition."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hpcjobs.core.findings import counted, nearest
from hpcjobs.core.units import UNLIMITED, divide_up, slurm_memory
from hpcjobs.planning.access import Access, Violation, gpu_spelling
from hpcjobs.planning.gpus import GpuCandidate, GpuChooser, GpuRequest
from hpcjobs.planning.limits import Share, limit_violations, share_of, share_without_profile, usable_cpus
from hpcjobs.planning.request import Request
from hpcjobs.slurm.values import feature_names, parse_gres, satisfies
from hpcjobs.spec.cluster import Cluster, NodeType, Partition
from hpcjobs.spec.recipe import Gpus


class Placement(NamedTuple):
    """A request in one partition, or, with no `partition`, on a cluster that nothing is known of."""

    partition: str | None
    account: str | None
    ask: GpuRequest
    share: Share
    violations: tuple[Violation, ...] = ()
    uncertainty: int = 0  # See GpuChooser.uncertainty.


def fit(request: Request, name: str, cluster: Cluster) -> Placement:
    access = Access(request, name, cluster)
    partition = access.partition
    chooser = GpuChooser(request.gpus, cluster)
    # A profile that lists no nodes says nothing against any request.
    node_types = partition.node_types or (NodeType(),)
    request = _spread(request, node_types)
    violations = list(_constraint_violations(request, node_types, cluster))
    node_types = tuple(nodes for nodes in node_types if violations or _has_features(nodes, request))

    asks = [GpuRequest("", None, node_types, ())]
    if request.gpus.count and not partition.node_types:
        asks = [unchecked_ask(request.gpus, chooser)]
    elif request.gpus.count:
        can_name_type = gpu_spelling(partition, cluster) != "none"
        asks = chooser.asks(node_types, can_name_type, request.gpus_explicit)
        if not asks:
            violations.append(_gpu_violation(request, node_types, chooser))
            asks = [unchecked_ask(request.gpus, chooser)._replace(candidates=())]

    # Better to be refused than to be given a card that was not asked for.
    if chooser.uncertainty(asks[0].candidates) < 2:
        asks = [ask for ask in asks if chooser.uncertainty(ask.candidates) < 2]
    placements = [_sized(request, ask, access) for ask in asks]
    best = next((placement for placement in placements if not placement.violations), placements[0])
    return best._replace(
        violations=(*violations, *best.violations, *access.violations()),
        uncertainty=chooser.uncertainty(best.ask.candidates),
    )


def unchecked_ask(gpus: Gpus, chooser: GpuChooser) -> GpuRequest:
    """With no nodes to look at, the first type is passed on as it is written."""
    candidates = tuple(GpuCandidate(chooser.identify(name), NodeType()) for name in gpus.type[:1])
    return GpuRequest("".join(gpus.type[:1]), None, (NodeType(),), candidates)


def _has_features(nodes: NodeType, request: Request) -> bool:
    return not request.constraint or nodes.features is None or satisfies(nodes.features, request.constraint)


def _constraint_violations(request: Request, node_types: tuple[NodeType, ...], cluster: Cluster) -> Iterator[Violation]:
    """Slurm refuses a feature that no node has, even as one of several alternatives."""
    if not request.constraint:
        return
    everywhere = [nodes for partition in cluster.partitions.values() for nodes in partition.node_types or [NodeType()]]
    known = {feature for nodes in everywhere for feature in nodes.features or ()}
    unknown = [name for name in feature_names(request.constraint) if name not in known]
    is_invalid = unknown and all(nodes.features is not None for nodes in everywhere)
    if is_invalid or not any(_has_features(nodes, request) for nodes in node_types):
        corrected = request.constraint
        for feature in unknown:
            corrected = corrected.replace(feature, nearest(feature, sorted(known), cutoff=0.75) or feature)
        fixes = tuple({"constraint": value} for value in (corrected, None) if value != request.constraint)
        missing = unknown[0] if is_invalid else request.constraint
        yield Violation("feature-unavailable", "constraint", f"no node has the feature `{missing}`", fixes)


def _spread(request: Request, node_types: tuple[NodeType, ...]) -> Request:
    """Where Slurm chooses the number of nodes, take the fewest that could hold the job."""
    if not request.may_spread:
        return request
    cpus_per_task = (request.cpus or request.tasks) // request.tasks
    room = min(
        max(usable_cpus(nodes, request) or UNLIMITED for nodes in node_types) // cpus_per_task,
        max(nodes.memory or UNLIMITED for nodes in node_types) // ((request.memory_per_cpu or 1) * cpus_per_task),
        request.tasks,
    )
    most_gpus = max(nodes.gpu_count for nodes in node_types) or UNLIMITED
    tasks = request.total_tasks or 1
    count = max(divide_up(tasks, room or 1), divide_up(request.total_gpus or 0, most_gpus))
    gpus = replace(request.gpus, count=divide_up(request.total_gpus, count)) if request.total_gpus else request.gpus
    each = divide_up(tasks, count) if request.total_tasks else request.tasks
    return replace(request, nodes=count, gpus=gpus, tasks=each, cpus=request.cpus and cpus_per_task * each)


def _gpu_violation(request: Request, node_types: tuple[NodeType, ...], chooser: GpuChooser) -> Violation:
    wanted = request.gpus
    pools = [pool for nodes in node_types for pool in nodes.gpus]
    if not pools:
        return Violation("gpu-unavailable", "gpus", "it has no GPUs")
    most = max(sum(pool.count for pool in nodes.gpus if chooser.is_wanted(pool)) for nodes in node_types)
    if 0 < most < wanted.count:
        total = wanted.count * request.nodes
        even = next(count for count in range(most, 0, -1) if total % count == 0)
        fixes = (
            {"gpus": replace(wanted, count=even), "nodes": total // even},
            {"gpus": replace(wanted, count=most)},
        )
        reason = f"its nodes have at most {counted(most, 'GPU')} of that kind, and the job asks for {wanted.count}"
        return Violation("node-limit", "gpus", reason, fixes)
    gpus = {pool.slurm_name or pool.type: chooser.gpu_of(pool) for pool in pools}
    if wanted.min_memory and any(map(chooser.is_of_type, pools)):
        largest = max(max(chooser.gpu_of(pool).sizes, default=0) for pool in pools if chooser.is_of_type(pool))
        reason = f"its GPUs have at most {slurm_memory(largest)}, and the job needs {slurm_memory(wanted.min_memory)}"
        return Violation("gpu-unavailable", "gpus", reason, ({"gpus": replace(wanted, min_memory=largest)},))
    names = [gpu.name if gpu.is_known and not (gpu.mig or request.gpus_explicit) else n for n, gpu in gpus.items()]
    offered = ", ".join(dict.fromkeys(name or "unnamed GPUs" for name in names))
    nearest_first = sorted(dict.fromkeys(names), key=lambda name: chooser.distance_to(name or ""))
    swaps = tuple({"gpus": replace(wanted, type=(name,) if name else ())} for name in nearest_first)
    return Violation("gpu-unavailable", "gpus", f"it has no {' or '.join(wanted.type)} (it has {offered})", swaps)


def _sized(request: Request, ask: GpuRequest, access: Access) -> Placement:
    """Size the job for the nodes that can hold what the recipe itself asks for."""
    alone = {index: share_of(request, (nodes,), access) for index, nodes in enumerate(ask.node_types)}
    able = tuple(nodes for index, nodes in enumerate(ask.node_types) if _holds(nodes, alone[index], request))
    share = share_of(request, able or ask.node_types, access)
    able = tuple(nodes for nodes in ask.node_types if _holds(nodes, share, request))
    violations = [*_node_violations(request, ask.node_types, able, share, access)]
    violations += limit_violations(request, share, ask.slurm_name, access)
    if able and ask.candidates and len(able) < len(ask.node_types):
        ask = ask._replace(candidates=tuple(candidate for candidate in ask.candidates if candidate.nodes in able))
    return Placement(access.name, access.asked_account, ask, share, tuple(violations))


def _holds(nodes: NodeType, share: Share, request: Request) -> bool:
    has_cpus = share.held_cpus <= (usable_cpus(nodes, request) or UNLIMITED)
    return has_cpus and (share.held_memory or 0) <= (nodes.memory or UNLIMITED)


def _node_violations(
    request: Request, node_types: tuple[NodeType, ...], able: tuple[NodeType, ...], share: Share, access: Access
) -> Iterator[Violation]:
    if able:
        available = sum(nodes.count or UNLIMITED for nodes in able)
        if available < request.nodes:
            kind = "" if len(able) == len(access.partition.node_types) else " that can hold the job"
            reason = f"it has {counted(available, 'node')}{kind}, and the job asks for {request.nodes}"
            yield Violation("node-limit", "nodes", reason, ({"nodes": available},))
        return
    cpus = max(usable_cpus(nodes, request) or UNLIMITED for nodes in node_types)
    asked_cpus = request.cpus or request.tasks
    roomy = [nodes for nodes in node_types if (usable_cpus(nodes, request) or UNLIMITED) >= min(asked_cpus, cpus)]
    if asked_cpus > cpus:
        key, fix = ("cpus", {"cpus": cpus}) if request.tasks <= cpus else ("processes", {"processes": cpus})
        yield Violation(
            "node-limit", key, f"its nodes have at most {cpus} CPUs, and the job asks for {asked_cpus}", (fix,)
        )
    per_cpu = access.partition.max_memory_per_cpu or UNLIMITED
    ceiling = max(
        min(
            nodes.memory or UNLIMITED,
            per_cpu * max((usable_cpus(nodes, request) or UNLIMITED) // request.tasks, 1) * request.tasks,
        )
        for nodes in roomy
    )
    if asked_cpus <= cpus or (share.held_memory or 0) > ceiling:
        is_by_cpu = ceiling < max(nodes.memory or UNLIMITED for nodes in roomy)
        why = f" ({slurm_memory(per_cpu)} for each CPU)" if is_by_cpu else ""
        asked = slurm_memory(share.held_memory) if share.held_memory else "all of it"
        fixes: tuple[dict[str, Any], ...] = ({"memory": ceiling},)
        reason = f"a job can have at most {slurm_memory(ceiling)} of memory a node{why}, and this one asks for {asked}"
        yield Violation("node-limit", "memory", reason, fixes)


class Choice(NamedTuple):
    chosen: Placement  # When nothing fits, the one that comes closest.
    tried: tuple[Placement, ...]
    is_named: bool


def choose_partition(request: Request, cluster: Cluster, suits: Callable[[GpuCandidate], bool]) -> Choice:
    """`suits` says whether a card can run the job's precision and torch build."""
    named = [name.strip() for name in request.partition.split(",")] if request.partition else []
    if request.is_exact and not named and not any(partition.sbatch for partition in cluster.partitions.values()):
        named = [name for name, partition in cluster.partitions.items() if partition.default]  # Slurm's own choice.
    tried = [fit(request, name, cluster) for name in named or cluster.partitions if name in cluster.partitions]
    if not tried:
        return Choice(_unchecked(request, cluster), (), bool(named))
    if named:
        fitting = [placement for placement in tried if not placement.violations]
        return Choice(_combined(fitting, request, cluster) if fitting else tried[0], tuple(tried), is_named=True)

    def rank(placement: Placement) -> tuple[object, ...]:
        partition = cluster.partitions[placement.partition or ""]
        candidates, takes_one = placement.ask.candidates, request.gpus.count == 1
        suited = [suits(candidate) and (takes_one or not candidate.gpu.mig) for candidate in candidates] or [True]
        return (
            not is_offered(partition, request),
            any(violation.rule == "gpu-unavailable" for violation in placement.violations),
            len(placement.violations),
            request.qos is not None and not is_selected(partition, request),
            not partition.node_types,
            placement.uncertainty,
            not any(suited),
            not all(suited),
            not partition.default,
            not request.gpus.count and all(nodes.gpus for nodes in partition.node_types),
            leaves_gpus_idle(request, partition),
        )

    return Choice(min(tried, key=rank), tuple(tried), is_named=False)


def is_offered(partition: Partition, request: Request) -> bool:
    return partition.auto or is_selected(partition, request)


def is_selected(partition: Partition, request: Request) -> bool:
    """Where a QOS selects the partition, to name the QOS is to name the partition."""
    return request.qos is not None and partition.sbatch.get("qos") == (request.qos,)


def leaves_gpus_idle(request: Request, partition: Partition) -> bool:
    return partition.whole_nodes and all(nodes.gpu_count > request.gpus.count for nodes in partition.node_types)


def _unchecked(request: Request, cluster: Cluster) -> Placement:
    ask = GpuRequest("", None, (), ())
    if request.gpus.count:
        ask = unchecked_ask(request.gpus, GpuChooser(request.gpus, cluster))
    return Placement(None, request.account, ask, share_without_profile(request, cluster))


def _combined(placements: list[Placement], request: Request, cluster: Cluster) -> Placement:
    """One request for a list of partitions: the smallest share, and every card of them all."""
    cpus = min((placement.share.cpus for placement in placements if placement.share.cpus), default=None)
    memory = min((placement.share.memory for placement in placements if placement.share.memory), default=None)
    first = placements[0]
    candidates = tuple(candidate for placement in placements for candidate in placement.ask.candidates)
    gres = max((each.ask.gres for each in placements), key=lambda gres: parse_gres(gres).number if gres else 0)
    ask = first.ask._replace(candidates=candidates, gres=gres)
    if len({placement.ask.slurm_name for placement in placements}) > 1:
        # They name their cards differently, so go untyped if that can land on no other card.
        chooser = GpuChooser(request.gpus, cluster)
        node_types = [nodes for each in placements for nodes in cluster.partitions[each.partition or ""].node_types]
        if all(chooser.is_wanted(pool) for nodes in node_types for pool in nodes.gpus):
            ask = ask._replace(slurm_name="")
    return first._replace(ask=ask, share=first.share._replace(cpus=cpus, memory=memory or first.share.memory))
