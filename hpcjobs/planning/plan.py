"""Recipe + Cluster -> Plan, and how much that plan asks for."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Refusal, counted, refusal
from hpcjobs.core.units import UNLIMITED
from hpcjobs.planning.arrays import Script, as_array, points_alike, scripts_of
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.job import Job, plan_job
from hpcjobs.spec.recipe import Pack
from hpcjobs.spec.steps import Step, limit_jobs

_MOST_SHAPES = 6
_POSITION = ("template", "step", "is_point", "has_earlier_steps")


class Plan(NamedTuple):
    """It holds no run id and no date, so the same input renders the same bytes."""

    jobs: tuple[Job, ...]  # One for each step, or each recipe of its sweep.
    scripts: tuple[Script, ...] = ()  # In an order in which they can be submitted.
    steps: tuple[Step, ...] = ()


def make_plan(inputs: Inputs, on_slurm: bool = True) -> Plan:
    jobs: list[Job] = []
    scripts: list[Script] = []
    problems: list[Finding] = []
    for step in inputs.loaded.steps:
        if not on_slurm and (step.name or step.points):
            place = inputs.loaded.recipe.origins.place("steps", "sweep")
            fix = "use `hpcjobs submit --backend local`, or leave them out with `--set sweep=null --set steps=null`"
            raise refusal(
                "conflict", place, "a script for hosts without Slurm holds one job, not a sweep or steps", fix
            )
        try:
            own = _jobs_of(step, inputs, on_slurm)
            own = packed(step, own, step.variants[0].pack) if step.variants[0].pack else own
            jobs += own
            scripts += scripts_of(step, own)
        except Refusal as refused:
            problems += refused.findings
    if problems:
        raise Refusal(*problems)
    largest = max(scripts, key=lambda script: script.size).job.recipe
    limit_jobs(sum(script.size for script in scripts), largest.origins.place("sbatch.array"))
    return Plan(tuple(jobs), tuple(scripts), inputs.loaded.steps)


def _jobs_of(step: Step, inputs: Inputs, on_slurm: bool) -> list[Job]:
    jobs = []
    for recipe in step.variants:
        alone = replace(recipe, pack=None) if recipe.pack else recipe
        job = plan_job(as_array(alone) if step.points else alone, inputs.cluster, inputs.build_of(recipe), on_slurm)
        position = {"step": step.name, "is_point": step.points is not None, "has_earlier_steps": bool(step.after)}
        jobs.append(job._replace(template=inputs.template_of(recipe), **position))  # type: ignore[arg-type]
    return jobs


def packed(step: Step, jobs: list[Job], pack: Pack | None) -> list[Job]:
    """The step's jobs, planned again for packs that are no larger than the points of each size need."""
    from hpcjobs.planning.packs import pack_for

    if step.points is None and jobs[0].request.array:
        message = "`pack` packs the points of a sweep, not the tasks of `sbatch.array`"
        fix = "write `sweep: {env.INDEX: {range: 100}}` and use $INDEX, or remove `pack`"
        raise refusal("conflict", jobs[0].recipe.origins.place("pack"), message, fix)
    jobs = list(jobs)
    for points in points_alike(step.points or [], jobs):
        for variant in {point.variant for point in points}:
            job, own = jobs[variant], pack_for(pack, len(points), step.variants[0].max_parallel)
            again = plan_job(replace(as_array(step.variants[variant]), pack=own), job.cluster, job.build)
            jobs[variant] = again._replace(**{name: getattr(job, name) for name in _POSITION})
    return jobs


def describe_size(plan: Plan) -> str:
    steps: dict[str, list[Script]] = {}
    for script in plan.scripts:
        steps.setdefault(script.step, []).append(script)
    summaries = {name: _summary(scripts, _shapes(scripts)) for name, scripts in steps.items()}
    lines = [f"{name}: {summary}" if name else summary for name, summary in summaries.items()]
    return "\n".join(lines + ([f"in all: {_summary(list(plan.scripts), '')}"] if len(steps) > 1 else []))


def _summary(scripts: list[Script], shapes: str) -> str:
    is_sweep = all(script.points for script in scripts)
    jobs = counted(sum(script.size for script in scripts), "point" if is_sweep else "job")
    if any(script.pack for script in scripts):
        jobs += f" in {counted(sum(script.slurm_jobs for script in scripts), 'Slurm job')}"
    hours = [_gpu_hours(script) for script in scripts]
    total = (
        f"at most {sum(filter(None, hours)):,.6g} GPU-hours" if None not in hours else "GPU-hours unbounded: no `time`"
    )
    return ", ".join(filter(None, (jobs, shapes, total)))


def _shapes(scripts: list[Script]) -> str:
    counts: Counter[str] = Counter()
    for script in scripts:
        counts[f"{counted(script.job.request.nodes, 'node')} x {counted(script.job.request.gpus.count, 'GPU')}"] += (
            script.size
        )
    if len(counts) == 1:
        return next(iter(counts))
    shapes = [f"{count} of {shape}" for shape, count in counts.items()]
    return ", ".join([*shapes[:_MOST_SHAPES], "..."] if len(shapes) > _MOST_SHAPES else shapes)


def _gpu_hours(script: Script) -> float | None:
    job = script.job
    gpus = job.request.nodes * job.request.gpus.count
    partition = job.cluster.partitions.get(job.choice.chosen.partition or "")
    seconds = job.request.time or (partition and (partition.default_time or partition.max_time)) or UNLIMITED
    repeats = ((each.recipe.requeue, each.recipe.retry) for each in script.jobs.values())
    starts = 1 + max(sum(kind.max for kind in kinds if kind) for kinds in repeats)
    total = script.size * seconds
    if pack := script.pack:  # Idle slots count too.
        total = sum(pack.jobs(n) * pack.slots(n) * (pack.seconds(n) or seconds) for n in pack.arrays(script.size))
    return None if gpus and seconds >= UNLIMITED else gpus * starts * total / 3600
