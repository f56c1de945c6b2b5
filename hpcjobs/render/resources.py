"""How a script refers to its nodes, its CPUs and hpcjobs.zip."""

from hpcjobs.planning.job import Job

SLOT_MEMORY = '"$HPCJOBS_SLOT_MEMORY"'  # The option of srun for one point's part of a pack's memory.


def is_multi_node(job: Job) -> bool:
    may_grow = job.request.may_spread or job.directives.get("nodes", "1") != "1"
    return job.request.nodes > 1 or (job.on_slurm and may_grow)


def known_cpus(job: Job) -> int | None:
    """CPUs per node, where the request fixes them. Otherwise the script looks at what it was given."""
    if not job.on_slurm:
        return job.recipe.cpus
    cpus = job.choice.chosen.share.cpus
    if job.request.cpus is None and cpus == job.request.least_cpus:
        cpus = None  # Only a floor: the site, or the local backend, may give more.
    # Slurm's count includes the threads that such a job may not use.
    return cpus or (job.launch.processes if job.request.one_thread_per_core else None)


def cpus_per_task(job: Job, tasks: int) -> str:
    cpus = known_cpus(job)
    if cpus:
        return str(max(cpus // tasks, 1))
    return '"$HPCJOBS_CPUS_PER_PROCESS"' if tasks == job.launch.processes else '"$_cpus"'


def counts_cpus(job: Job) -> bool:
    """Whether the script needs the node's CPUs in `_cpus`."""
    return not known_cpus(job) and (job.launch.processes > 1 or is_multi_node(job) or not job.on_slurm)


def size_variables(job: Job) -> dict[str, object]:
    processes, cpus, nodes = job.launch.processes, known_cpus(job), job.request.nodes
    if cpus:
        per_process = str(max(cpus // processes, 1))
    elif not counts_cpus(job):
        per_process = "${SLURM_CPUS_ON_NODE:-1}"
    else:
        per_process = "$_cpus" if processes == 1 else f"$((_cpus > {processes} ? _cpus / {processes} : 1))"
    values: dict[str, object] = {
        "HPCJOBS_NODES": f"${{SLURM_JOB_NUM_NODES:-{nodes}}}" if job.on_slurm and is_multi_node(job) else nodes,
        "HPCJOBS_GPUS_PER_NODE": job.request.gpus.count,
        "HPCJOBS_CPUS_PER_PROCESS": per_process,
        "HPCJOBS_PRECISION": job.precision,
    }
    if job.recipe.precision != "auto":
        values["HPCJOBS_PRECISION_ASKED"] = job.recipe.precision
    return values


def port_offset(job: Job, count: int) -> str:
    """From the job's id. The slots of a pack have ports next to each other."""
    if not job.pack:
        return f"${{SLURM_JOB_ID-$$}} % {count}"
    slots = job.pack.shape.parallel
    return f"${{SLURM_JOB_ID-$$}} % {max(count // slots, 1)} * {slots} + HPCJOBS_SLOT"


def zip_path(job: Job) -> str:
    return "${_script%/*}/hpcjobs.zip" if job.on_slurm and not job.container else "$HPCJOBS_ZIP"
