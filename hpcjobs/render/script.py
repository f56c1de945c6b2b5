"""Whole scripts."""

import functools

from hpcjobs.core.locations import file_name
from hpcjobs.planning.arrays import Script, dependencies_of
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan
from hpcjobs.render.environment import render_environment
from hpcjobs.render.jinja import fill, fill_users
from hpcjobs.render.launch import render_launch
from hpcjobs.shell.quoting import literal, paragraphs, wrapped
from hpcjobs.slurm.options import Directives, directive
from hpcjobs.slurm.values import throttled


def render_script(job: Job) -> str:
    return _laid_out(job, job.header, render_environment(job), render_launch(job))


def render_scripts(plan: Plan) -> dict[str, str]:
    """By file name."""
    return {f"{script.name}.sh": _rendered(script) for script in plan.scripts}


def _rendered(script: Script) -> str:
    job, table = script.job, _points(script) if script.points else ""
    if job.pack:
        from hpcjobs.render.pack import render_pack

        table = paragraphs(render_pack(script, job.pack), table)
    if len(script.jobs) == 1:
        return _laid_out(job, script.directives, paragraphs(table, render_environment(job)), render_launch(job))
    environments = {variant: render_environment(each) for variant, each in script.jobs.items()}
    bodies = {variant: render_launch(each) for variant, each in script.jobs.items()}
    if len(shared := set(environments.values())) == 1:
        table = paragraphs(table, *shared)
    else:
        bodies = {variant: paragraphs(environments[variant], launch) for variant, launch in bodies.items()}
    return _laid_out(job, script.directives, table, fill("variants", bodies=bodies))


def _points(script: Script) -> str:
    quoted = functools.cache(literal)
    rows = []
    for index, point in enumerate(script.points or ()):
        variables = "".join(f" {name}={quoted(value)}" for name, value in point.variables.items())
        variant = f"; _variant={point.variant}" if len(script.jobs) > 1 else ""
        label = point.number if script.pack else index
        rows.append(f"  {label}) export HPCJOBS_POINT={point.number}{variables}{variant} ;;")
    return fill("points", rows="\n".join(rows), is_packed=script.pack is not None)


def _laid_out(job: Job, directives: Directives, environment: str, launch: str) -> str:
    lines = [directive(name, value) for name, value in directives.items()] if job.on_slurm else []
    parts = {
        "header": fill("header", flags=" -l" if job.recipe.login_shell else "", directives=lines),
        "environment": environment,
        "launch": launch,
    }
    if job.template:
        own = {"launch": fill("launch_for_template", launch=launch), "name": literal(job.recipe.name)}
        return fill_users(job.template, parts | own)
    return fill("job", **parts) + "\n"


def render_submit_all(plan: Plan, name: str) -> str | None:
    """For scripts that wait for each other, since the job ids that they wait for belong to one submission."""
    order = dependencies_of(plan.scripts, [script.slurm_jobs for script in plan.scripts])
    ids = [f"${{ids[{position}]}}" for position in range(len(order))]
    clusters = {str(script.directives.get("clusters", "")) for script in plan.scripts}
    has_a_choice = len(clusters) == 1 and any("," in each or each == "all" for each in clusters)
    lines: list[str] = []
    for script, turn in zip(plan.scripts, order, strict=True):
        options = [f'--dependency="{turn.dependency(ids)}" --kill-on-invalid-dep=yes'] if turn.dependency(ids) else []
        if lines and has_a_choice:  # A job can wait only for those on its own cluster.
            options.append('${clusters[0]:+"--clusters=${clusters[0]}"}')
        if turn.throttle and "array" in script.directives:
            options.append(f"--array={throttled(str(script.directives['array']), turn.throttle)}")
        lines.append(wrapped([f"queue {script.name}.sh", *options]))
    has_order = any(turn.dependency(ids) for turn in order)
    return fill("submit_all", file_name=file_name(name), lines=lines) + "\n" if has_order else None
