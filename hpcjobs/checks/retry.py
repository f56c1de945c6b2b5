"""What keeps `retry` from working."""

from collections.abc import Iterator

from hpcjobs.core.findings import Changes, Finding, error, warning
from hpcjobs.core.units import slurm_memory
from hpcjobs.planning.job import Job
from hpcjobs.planning.request import MEMORY_OPTIONS
from hpcjobs.spec.recovery import Retry


def check_retry(job: Job, retry: Retry) -> Iterator[Finding]:
    recipe, place = job.recipe, job.recipe.origins.place
    for option in recipe.sbatch.keys() & {"no-requeue", "requeue"}:
        if "requeue" not in (*job.directives, *job.cluster.forbid) and not recipe.requeue:  # It has its own finding.
            key, message = f"sbatch.{option}", f"`sbatch.{option}` replaces an option that `retry` depends on"
            yield error("requeue-conflict", place(key), message, "remove it", Changes({key: None}))
    if "requeue" in job.cluster.forbid:
        message = f"cluster {job.cluster.name} does not let jobs be requeued, so this one will not be retried"
        yield warning("retry-unavailable", place("retry"), message, "after a fault, run `hpcjobs resume RUN --fix`")
    if job.directives.get("error", recipe.output) == "/dev/null":
        key = "sbatch.error" if "error" in job.directives else "output"
        message = "the job's errors go to /dev/null, so their cause cannot be found and the job will not be retried"
        yield warning("retry-unavailable", place(key), message, f"remove `{key}`", Changes({key: None}))
    if job.directives.get("open-mode") == "truncate":
        message, key = "a retry would wipe the log of the attempt before", "sbatch.open-mode"
        yield warning("retry-unavailable", place(key), message, "remove it", Changes({key: None}))
    for key in (f"srun.{option}" for option in MEMORY_OPTIONS if recipe.srun.get(option, ("0",)) != ("0",)):
        message = f"`{key}` limits the program, however much memory a retry gives the job"
        yield warning("retry-unavailable", place(key), message, "use `memory` instead")
    memory = job.choice.chosen.share.held_memory
    if retry.max_memory and memory and retry.max_memory < memory:
        amounts = f"{slurm_memory(retry.max_memory)}, and the job starts with {slurm_memory(memory)}"
        message = f"`max_memory` is {amounts}, so a retry never gives it more"
        yield warning("retry-unavailable", place("retry.max_memory"), message, "raise it; it counts for each node")
