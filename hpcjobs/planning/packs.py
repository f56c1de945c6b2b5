"""Many points in one Slurm job. The pack is placed as a whole, and each point gets an equal share of it."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from hpcjobs.core.findings import Changes, Refusal, error
from hpcjobs.core.units import UNLIMITED, divide_up
from hpcjobs.planning.command import Command
from hpcjobs.planning.limits import Share
from hpcjobs.planning.partition import Choice, Placement, fit
from hpcjobs.planning.request import Request
from hpcjobs.shell.commands import launcher_in
from hpcjobs.slurm.options import Directives, option_values
from hpcjobs.slurm.packs import PackShape
from hpcjobs.spec.cluster import Cluster, Partition
from hpcjobs.spec.recipe import Pack, Recipe

if TYPE_CHECKING:
    from hpcjobs.planning.job import Job

_USUAL_KILL_WAIT, _LEAST_GRACE = 30, 2
_UNEVEN_OPTIONS = ("gpus-per-socket", "ntasks-per-gpu", "ntasks-per-socket")
_FOR_THE_WHOLE_JOB = {
    "signal": "use `requeue: {warning: 5m, signal: USR1}`, which warns each point before its own limit",
    "time-min": "remove it: a shorter pack would not reach its last points",
}


class Packing(NamedTuple):
    shape: PackShape
    request: Request  # Of a full pack.
    grace: int  # Seconds between SIGTERM and SIGKILL for a point.
    in_slots: bool  # Each slot is one Slurm step, and its points start without srun. Else each point has its own srun.
    kind: Hashable  # Points of one kind and the same directives can share a pack.


def pack_for(pack: Pack | None, count: int, max_parallel: int | None) -> Pack | None:
    """What `pack` comes to for this many points of one size. None if each is a job of its own."""
    points = min(pack.points or count, count) if pack else 1
    return Pack(points, min(pack.parallel, max_parallel or points, points)) if pack and points > 1 else None


def _grace_of(recipe: Recipe) -> int:
    """Every round must leave time for it, so a short point gets a short one. A teardown counts on Slurm's."""
    if recipe.teardown or recipe.node_teardown:
        return _USUAL_KILL_WAIT
    return max(min((recipe.time or UNLIMITED) // 10, _USUAL_KILL_WAIT), _LEAST_GRACE)


def _shape(recipe: Recipe) -> PackShape:
    pack = recipe.pack or Pack()
    has_limit = recipe.time is not None and recipe.time < UNLIMITED
    seconds = (recipe.time or 0) + _grace_of(recipe) if has_limit else None
    return PackShape(pack.points or pack.parallel, pack.parallel, seconds, {})


def _pack_request(request: Request, shape: PackShape) -> Request:
    slots = shape.parallel
    counts = ("tasks", "cpus", "memory", "least_cpus", "least_memory", "total_gpus", "total_tasks")
    scaled = {name: getattr(request, name) and getattr(request, name) * slots for name in counts}
    gpus = replace(request.gpus, count=request.gpus.count * slots)
    return replace(request, **scaled, gpus=gpus, time=shape.seconds(shape.points) or request.time)


def place_pack(recipe: Recipe, request: Request, cluster: Cluster, choose: Callable[[Request], Choice]) -> Choice:
    """The whole pack's place and violations, with one point's share."""
    shape = _shape(recipe)
    choice, slots = choose(_pack_request(request, shape)), shape.parallel
    if slots > 1 and (as_alone := _as_given_alone(request, choice.chosen, cluster, slots)) != request:
        choice = choose(_pack_request(as_alone, shape))
    cpus, memory, held_cpus, held_memory = choice.chosen.share
    each = Share(
        cpus and cpus // slots, memory and memory // slots, held_cpus // slots, held_memory and held_memory // slots
    )
    return choice._replace(chosen=choice.chosen._replace(share=each))


def _as_given_alone(request: Request, placement: Placement, cluster: Cluster, slots: int) -> Request:
    """A job gets whole cores, and the site's memory for a job, without asking. For each slot they must be asked for."""
    partition, share = cluster.partitions.get(placement.partition or "", Partition()), placement.share
    may_ask = request.memory_per_cpu is None and "mem" not in (*request.left_to_site, *cluster.forbid)
    if may_ask and share.memory is None and partition.default_memory_per_node:
        request = replace(request, memory=partition.default_memory_per_node)
    threads = max((nodes.threads_per_core for nodes in placement.ask.node_types), default=1)
    cpus = share.held_cpus // slots
    if cpus % threads and not (request.one_thread_per_core or request.exclusive):
        request = replace(request, cpus=divide_up(cpus, threads * request.tasks) * threads * request.tasks)
    return request


def _with_own_cores(job: "Job", slots: int) -> Directives:
    """A step takes whole cores. If a core's threads were counted for two slots, one of them would never start."""
    is_odd = (job.choice.chosen.share.cpus or job.request.tasks) % 2
    is_settled = (
        job.directives.keys() & {"exclusive", "hint", "threads-per-core"} or "ntasks-per-core" in job.cluster.forbid
    )
    return job.directives | {"ntasks-per-core": "1"} if slots > 1 and is_odd and not is_settled else job.directives


def plan_pack(job: "Job") -> Packing:
    """`job` is one point, in the pack's place."""
    request, name = job.request, job.choice.chosen.partition
    shape = _shape(job.recipe)
    _refuse_what_cannot_be_packed(job, shape)
    is_too_small_alone = name is not None and bool(fit(request, name, job.cluster).violations)
    may_shrink = not (request.exclusive or is_too_small_alone)
    shape = shape._replace(point=_with_own_cores(job, shape.parallel), may_shrink=may_shrink)
    is_pyxis = job.container is not None and job.container.runtime == "pyxis"
    needs_srun = is_pyxis or request.tasks > 1 or bool(job.recipe.srun) or _needs_the_whole_job(job)
    recipe = job.recipe
    kind = (recipe.pack, needs_srun, recipe.requeue, recipe.login_shell, bool(recipe.teardown or recipe.node_teardown))
    return Packing(shape, _pack_request(request, shape), _grace_of(recipe), not needs_srun, kind)


def _needs_the_whole_job(job: "Job") -> str:
    """Why a point cannot have just a part of a job."""
    recipe, request = job.recipe, job.request
    if request.nodes > 1 or request.may_spread or job.directives.get("nodes", "1") != "1":
        return "a point may have several nodes"
    if uneven := [name for name in _UNEVEN_OPTIONS if name in job.directives]:
        return f"--{uneven[0]} cannot be divided among points"
    hooks = Command("\n".join((recipe.setup, recipe.teardown)), (), is_simple=False)
    for launcher, spans_nodes in filter(None, map(launcher_in, (*job.command.programs, *hooks.programs))):
        if spans_nodes:
            return f"the recipe starts {launcher} itself, which would take the whole job"
    if job.launch.launcher == "none" and (request.tasks > 1 or recipe.srun):
        return "under `launcher: none` the program starts its own tasks, which would take the whole job"
    return ""


def _refuse_what_cannot_be_packed(job: "Job", shape: PackShape) -> None:
    origins, options = job.recipe.origins, option_values(job.recipe.sbatch)
    problems = [
        error("conflict", origins.place(f"sbatch.{name}"), f"--{name} would hold for a whole pack, not a point", fix)
        for name, fix in _FOR_THE_WHOLE_JOB.items()
        if options.get(name)
    ]
    if shape.parallel > 1 and (reason := _needs_the_whole_job(job)):
        message, fix = (
            f"points cannot run side by side: {reason}",
            f"run them one after another, with `pack: {{points: {shape.points}, parallel: 1}}`",
        )
        place = origins.place("pack.parallel", "pack")
        problems.append(error("conflict", place, message, fix, Changes({"pack.parallel": 1})))
    if problems:
        raise Refusal(*problems)
