"""The part of a script that runs a pack's points. templates/pack.sh.j2 explains it."""

import textwrap

from hpcjobs.core.locations import file_name
from hpcjobs.core.units import short_time
from hpcjobs.planning.arrays import Script
from hpcjobs.planning.header import warning_seconds
from hpcjobs.planning.packs import Packing
from hpcjobs.render import supervision
from hpcjobs.render.jinja import fill
from hpcjobs.render.resources import SLOT_MEMORY, known_cpus
from hpcjobs.render.retry import retry_line
from hpcjobs.shell.quoting import continued, literal
from hpcjobs.slurm.values import format_array


def render_pack(script: Script, pack: Packing) -> str:
    job, shape = script.job, pack.shape
    recipe, limit = job.recipe, job.recipe.time if shape.round_seconds else None
    gpus = [f"--{name}={literal(value)}" for name, value in shape.gpu_options.items()]
    step = ["srun --exact --nodes=1 --ntasks=1 --ntasks-per-node=1", '--cpus-per-task="$SLURM_CPUS_ON_NODE"']
    srun = [*step, SLOT_MEMORY, *gpus] if pack.in_slots else []
    slot = 'bash "$0" --work="$_work" "$@" </dev/null &>"$_note.log"'
    subfolder = f"/steps/{job.step}" if job.step else ""
    retry = recipe.retry and retry_line(job, recipe.retry, "$_run", f"$_run{subfolder}/${{_points[0]}}")
    return fill(
        "pack",
        shape=shape,
        order=f"{shape.parallel} at a time" if shape.parallel > 1 else "one after another",
        numbers=format_array([point.number for point in script.points or ()]),
        in_slots=pack.in_slots,
        start_slot=textwrap.indent(continued(["HPCJOBS_SLOT=$_slot", *srun], [slot], margin=4), "    "),
        cpus=known_cpus(job),
        gpus=job.request.gpus.count,
        file_name=file_name(recipe.name),
        subfolder=subfolder,
        retry=textwrap.indent(retry or "", "  "),
        flags=" -l" if recipe.login_shell else "",
        limit=limit,
        limit_text=short_time(limit or 0),
        grace=pack.grace,
        requeue=recipe.requeue,
        warning=warning_seconds(recipe),
        has_teardown=supervision.has_teardown(job),
        is_left_alone=any(map(supervision.is_left_alone, script.jobs.values())),
    )
