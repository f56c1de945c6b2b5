"""A `stall` that cannot end the job."""

from collections.abc import Iterator

from hpcjobs.core.findings import Finding, warning
from hpcjobs.core.units import short_time
from hpcjobs.planning.job import Job
from hpcjobs.planning.stall import grace_seconds, is_watched


def check_stall(job: Job) -> Iterator[Finding]:
    place, grace, limit = job.recipe.origins.place("stall"), grace_seconds(job), job.request.time
    if not is_watched(job):
        message = "`stall` has no effect on several hosts without Slurm, since no host sees the others' progress"
        yield warning("stall-has-no-effect", place, message, "remove it")
    elif job.on_slurm and limit and grace >= limit:
        message = f"`stall` ends no job in its first {short_time(grace)}, and the time limit is {short_time(limit)}"
        fix = "shorten `stall`; a number without a unit is minutes, so write `90s` for seconds"
        yield warning("stall-has-no-effect", place, message, fix)
