"""The `#SBATCH` options of a job."""

import re
from collections.abc import Iterable, Mapping

from hpcjobs.core.locations import file_name
from hpcjobs.core.units import UNLIMITED, parse_memory, parse_time, slurm_memory, slurm_time
from hpcjobs.planning.access import gpu_spelling
from hpcjobs.planning.partition import Placement
from hpcjobs.planning.request import CPU_OPTIONS, MEMORY_OPTIONS, TASK_OPTIONS, Request
from hpcjobs.slurm.options import Directives, option_values
from hpcjobs.slurm.values import both, parse_gres, split_gres
from hpcjobs.spec.cluster import Cluster, Partition
from hpcjobs.spec.recipe import Recipe

_USUAL_WARNING, _LONGEST_WARNING = 300, 65535
# An option of the recipe's own replaces these derived ones, as well as the one of its name.
_REPLACES = {
    **dict.fromkeys(MEMORY_OPTIONS, MEMORY_OPTIONS),
    **dict.fromkeys(CPU_OPTIONS, CPU_OPTIONS),
    **dict.fromkeys(TASK_OPTIONS[:3], ("ntasks-per-node",)),
    "oversubscribe": ("exclusive",),
    "no-requeue": ("requeue",),
}


def warning_seconds(recipe: Recipe) -> int:
    """How long before the time limit a requeueing job is asked to stop."""
    asked = recipe.requeue.warning if recipe.requeue else None
    return min(asked, _LONGEST_WARNING) if asked else min(_USUAL_WARNING, (recipe.time or UNLIMITED) // 4)


def build_directives(recipe: Recipe, request: Request, placement: Placement, cluster: Cluster) -> Directives:
    partition = cluster.partitions.get(placement.partition or "", Partition())
    selectors = option_values(partition.sbatch)
    constraint = both(both(str(selectors.pop("constraint", "")), request.constraint), placement.ask.constraint)
    per_task = (placement.share.cpus or 0) // request.tasks
    derived: dict[str, str | bool | None] = {
        "job-name": recipe.name,
        "account": placement.account,
        "partition": None if partition.sbatch else request.partition or placement.partition,
        **selectors,
        **({"qos": request.qos} if request.qos else {}),
        "constraint": constraint,
        "nodes": None if request.may_spread else str(request.nodes),
        "ntasks-per-node": None if request.may_spread else str(request.tasks),
        "cpus-per-task": str(per_task) if per_task else None,
        **_gpu_option(request, placement.ask.slurm_name, gpu_spelling(partition, cluster)),
        "mem": None if placement.share.memory is None else slurm_memory(placement.share.memory),
        "exclusive": {"true": True, "false": None}.get(recipe.exclusive, recipe.exclusive),
        "time": None if request.time is None else slurm_time(request.time),
        "output": recipe.output or _default_log(recipe.name, request),
        "open-mode": "append",  # A requeued job would otherwise wipe its log.
        "requeue": bool(recipe.requeue or (recipe.retry and "requeue" not in cluster.forbid)),
        "signal": f"B:USR2@{warning_seconds(recipe)}" if recipe.requeue else None,
        "mail-user": recipe.mail,
        "mail-type": "END,FAIL" if recipe.mail else None,
    }
    own_gres = {parse_gres(entry).name for entry in split_gres(",".join(recipe.sbatch.get("gres", ())))}
    if placement.ask.gres and parse_gres(placement.ask.gres).name not in own_gres:
        derived["gres"] = f"{derived.get('gres', '')},{placement.ask.gres}".lstrip(",")
    for name in set(cluster.forbid) & {"cpus-per-task", "ntasks-per-node"}:
        derived[name] = None
    if recipe.exact:
        derived |= _only_stated(recipe, request, derived, selectors.keys())
    return _with_own_options(derived, recipe)


def _only_stated(
    recipe: Recipe, request: Request, derived: Mapping[str, str | bool | None], selectors: Iterable[str]
) -> dict[str, str | bool | None]:
    """What `exact` changes: nothing is filled in, by hpcjobs or by the profile."""
    stated: dict[str, str | bool | None] = {
        **dict.fromkeys(selectors),
        "account": request.account,
        "partition": request.partition,
        "qos": request.qos,
        "constraint": request.constraint if request.gpus_explicit else derived["constraint"],
        "nodes": str(request.nodes) if recipe.origins.has("nodes") else None,
        "ntasks-per-node": str(request.tasks) if request.tasks > 1 else None,
        "cpus-per-task": str(request.cpus // request.tasks) if request.cpus else None,
        "mem": None if recipe.memory is None else slurm_memory(recipe.memory),
        "output": recipe.output,
        "open-mode": "append" if recipe.requeue or recipe.retry else None,
    }
    if request.gpus_as_gres:
        stated["gres"] = ":".join(("gpu", *request.gpus.type, str(request.gpus.count)))
    return stated


def _gpu_option(request: Request, slurm_name: str, spelling: str) -> dict[str, str]:
    if not request.gpus.count or request.gpus_explicit or spelling == "none":
        return {}
    count = request.gpus.count * (request.nodes if spelling == "gpus" else 1)
    value = f"{slurm_name}:{count}" if slurm_name else str(count)
    if spelling == "gpus" and request.nodes > 1:
        # --gpus alone may spread them unevenly.
        return {"gpus": value, **_gpu_option(request, slurm_name, "gpus-per-node")}
    return {spelling: f"gpu:{value}" if spelling == "gres" else value}


def _default_log(name: str, request: Request) -> str:
    return f"{'%x' if file_name(name) == name else file_name(name)}-{'%A_%a' if request.array else '%j'}.out"


def _with_own_options(derived: dict[str, str | bool | None], recipe: Recipe) -> Directives:
    own = option_values(recipe.sbatch)
    for name, value in own.items():
        for replaced in _REPLACES.get(name, ()) if value else ():
            derived[replaced] = None
    if own.get("gres") and derived.get("gres"):
        own["gres"] = f"{derived['gres']},{own['gres']}"
    merged = {name: _in_slurm_units(name, value) for name, value in {**derived, **own}.items()}
    return {name: value for name, value in merged.items() if value}


def _in_slurm_units(name: str, value: str | bool | None) -> str | bool | None:
    """Slurm refuses `1.5G` and `90m`, which recipes allow."""
    if isinstance(value, str) and name in (*MEMORY_OPTIONS, "tmp") and not re.fullmatch(r"\d+[KMGT]?", value):
        return slurm_memory(parse_memory(value) or 0)
    if isinstance(value, str) and name == "time-min":
        return slurm_time(parse_time(value) or 0)
    return value
