"""The part of a script that comes before the launch."""

import zlib

from hpcjobs.core.locations import file_name
from hpcjobs.core.units import divide_up
from hpcjobs.core.variables import variables
from hpcjobs.planning.header import warning_seconds
from hpcjobs.planning.job import Job
from hpcjobs.planning.stall import grace_seconds, is_watched
from hpcjobs.render import software
from hpcjobs.render.jinja import fill
from hpcjobs.render.resources import counts_cpus, is_multi_node, port_offset, size_variables, zip_path
from hpcjobs.render.supervision import (
    has_ending,
    has_own_launcher,
    has_teardown,
    is_python_itself,
    left_for_teardown,
    requeues,
)
from hpcjobs.shell.quoting import as_body, exported, function, lines, paragraphs, word
from hpcjobs.spec.frameworks import framework_named

# Clear of Linux's ephemeral ports (from 32768) and of torch's defaults (29400, 29500).
_FIRST_PORT, _PORT_COUNT = 15000, 10000
_FAR_PORTS = 499
_MEMORY_KINDS = {"mem": "NODE", "mem-per-cpu": "CPU", "mem-per-gpu": "GPU"}
_LONGEST_MARGIN = 30  # Seconds before the limit at which a program that has not stopped is requeued anyway.


def render_environment(job: Job) -> str:
    recipe = job.recipe
    activation = "" if job.container else software.activation(job)
    can_fail = activation or any(map(software.is_module_command, software.module_entries(job)))
    return paragraphs(
        lines("set -eo pipefail", software.FAIL if can_fail else ""),
        _start(job),
        fill("stall_warning") if is_watched(job) else "",
        _requeue(job),
        _retry(job),
        render_modules(job),
        folder_and_variables(job),
        activation,
        _finish(job),
        "set +e +o pipefail # As in any sbatch script, a command that fails does not end the job."
        if recipe.exact
        else "",
        software.with_conda_ready(recipe.setup, job),
    )


def folder_and_variables(job: Job) -> str:
    recipe = job.recipe
    change_folder = lines(
        f"cd -- {word(recipe.workdir)}" if recipe.workdir else "",
        fill("snapshot", root=_root(job)) if job.snapshot else "",
    )
    folder_needs_env = bool(variables(recipe.workdir or "") & recipe.env.keys())
    per_process = str(size_variables(job)["HPCJOBS_CPUS_PER_PROCESS"])
    threads = per_process if per_process.isdecimal() else "$HPCJOBS_CPUS_PER_PROCESS"
    before = [*([] if recipe.exact else [f"OMP_NUM_THREADS={threads}"]), *_framework_variables(job)]
    after = [] if job.container else [software.python_path(job)]
    own = lines(
        "unset PYTHONPATH PYTHONHOME # The host's Python has no place in the container." if job.container else "",
        software.exports(software.early_env(recipe)),
        change_folder if folder_needs_env else "",
        software.env_files(job),
    )
    exports = lines(exported(before), own, exported(after)) if own else exported([*before, *after])
    return lines("" if folder_needs_env else change_folder, exports)


def _framework_variables(job: Job) -> list[str]:
    on_cpus = {} if job.request.gpus.count else framework_named(job.recipe.framework).env_without_gpus
    assignments = [f"{name}={word(value)}" for name, value in on_cpus.items()]
    if job.is_adapted:
        assignments.append(f"HPCJOBS_FRAMEWORK={job.recipe.framework}")
        assignments += [] if is_python_itself(job.command) else ["HPCJOBS_SEVERAL_PROGRAMS=1"]
    return assignments


def render_modules(job: Job) -> str:
    """The profile's setup and the recipe's modules, with `module` made ready before the first that needs it."""
    recipe, entries = job.recipe, software.module_entries(job)
    own_shell = lines(recipe.setup, recipe.node_setup, recipe.node_teardown, recipe.teardown, job.command.shell)
    init_early = software.uses_modules(job.cluster.setup)
    init_late = not init_early and (entries or software.uses_modules(own_shell))
    return paragraphs(
        lines(software.module_init(job) if init_early else "", job.cluster.setup),
        lines(software.module_init(job) if init_late else "", software.modules(entries)),
    )


def _subfolder(job: Job) -> str:
    task = "/$HPCJOBS_POINT" if job.is_point else "/$SLURM_ARRAY_TASK_ID" if job.request.array else ""
    return f"/steps/{job.step}{task}" if job.step else task


def _root(job: Job) -> str:
    """The folder of the whole run."""
    return "$_run" if _subfolder(job) else "$HPCJOBS_RUN_DIR"


def _start(job: Job) -> str:
    is_spread = is_multi_node(job)
    launches_itself = job.recipe.exact and job.launch.launcher == "none"
    assignments = [f"{name}={value}" for name, value in size_variables(job).items()]
    if job.on_slurm and not launches_itself:
        assignments.append("MASTER_ADDR" if is_spread else "MASTER_ADDR=${SLURMD_NODENAME:-127.0.0.1}")
        assignments.append(f"MASTER_PORT=$(({_FIRST_PORT} + {port_offset(job, _PORT_COUNT)}))")
    is_unbuffered = not job.recipe.exact or has_own_launcher(job)
    tracked = {
        "start": True,
        "array": job.on_slurm and job.request.array,
        "ranks": job.log_ranks > 1,
        "requeue": requeues(job),
        "hosts" if is_spread else "host": not job.on_slurm,
        f"stall={job.recipe.stall},grace={grace_seconds(job)}": is_watched(job),
        "spread": is_watched(job) and is_spread,
    }
    stale = [kind for option, kind in _MEMORY_KINDS.items() if option not in job.directives]
    return fill(
        "start" if job.on_slurm else "start_without_slurm",
        on_slurm=job.on_slurm,
        file_name=file_name(job.recipe.name),
        job_id="SLURM_ARRAY_JOB_ID" if job.request.array else "SLURM_JOB_ID",
        tracked=",".join(name for name, applies in tracked.items() if applies),
        launches_itself=launches_itself,
        is_unbuffered=is_unbuffered,
        is_step=bool(job.step),
        subfolder=_subfolder(job),
        root=_root(job),
        has_folder=job.pack is not None,
        has_ending=has_ending(job),
        has_container=job.container is not None,
        nodes=job.request.nodes,
        is_multi_node=is_spread,
        counts_cpus=counts_cpus(job),
        exports=exported(assignments),
        has_rendezvous=is_spread or job.launch.processes > 1 or job.launch.launcher != "srun",
        master_address=job.cluster.master_address and word(job.cluster.master_address),
        first_port=_FIRST_PORT,
        port_count=_PORT_COUNT,
        port_step=_port_step(job),
        named_port=_FIRST_PORT + zlib.crc32(job.recipe.name.encode(errors="replace")) % _PORT_COUNT,
        stale_memory=stale,
        has_cpus_per_gpu="cpus-per-gpu" in job.directives,
    )


def _requeue(job: Job) -> str:
    if job.recipe.requeue is None:
        return ""
    warning = warning_seconds(job.recipe)
    return fill(
        "requeue_start",
        on_slurm=requeues(job),
        is_array=bool(job.request.array),
        patience=warning - min(warning // 4, _LONGEST_MARGIN),
        streams=["", " >&2"] if "error" in job.directives else [""],
        most=job.recipe.requeue.max,
        is_adapted=job.is_adapted,
        node_zip=zip_path(job),
    )


def _retry(job: Job) -> str:
    if not (job.recipe.retry and job.on_slurm):
        return ""
    from hpcjobs.render.retry import retry_line

    return retry_line(job, job.recipe.retry, _root(job))


def _finish(job: Job) -> str:
    if not has_ending(job):
        return ""
    teardown = job.recipe.teardown
    return fill(
        "finish",
        teardown=teardown and function("run_teardown", software.with_conda_ready(as_body(teardown), job)),
        node_teardown=bool(job.recipe.node_teardown),
        has_teardown=has_teardown(job),
        restores=left_for_teardown(job) is not None,
        requeues=requeues(job),
        has_stall=is_watched(job),
        on_slurm=job.on_slurm,
    )


def _port_step(job: Job) -> int:
    """A job that restarts finds its port in TIME_WAIT. The next ones are those of the jobs that were queued with it."""
    slots = job.pack.shape.parallel if job.pack else 1
    return slots * divide_up(_FAR_PORTS, slots) if job.recipe.retry or job.recipe.requeue else slots
