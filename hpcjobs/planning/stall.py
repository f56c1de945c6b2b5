"""What `stall` means for a job."""

from hpcjobs.planning.job import Job

_LEAST_FOR_START_UP, _MOST_FOR_START_UP = 30, 15 * 60


def is_watched(job: Job) -> bool:
    """Hosts without Slurm cannot ask each other, and a host whose ranks are quiet may be healthy."""
    return job.recipe.stall is not None and (job.on_slurm or job.request.nodes == 1)


def grace_seconds(job: Job) -> int:
    """How long the hooks may be silent, and how soon after its launch the program can be ended."""
    stall = job.recipe.stall or 0
    return stall + min(max(2 * stall, _LEAST_FOR_START_UP), _MOST_FOR_START_UP)
