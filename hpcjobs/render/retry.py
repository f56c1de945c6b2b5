"""`retry`: its line in the script. templates/hpcjobs.retry.sh.j2 is what that line sources."""

from hpcjobs.planning.job import Job
from hpcjobs.planning.retry import memory_limit
from hpcjobs.render.jinja import fill
from hpcjobs.spec.recovery import Retry


def retry_line(job: Job, retry: Retry, root: str, first_point: str = "") -> str:
    """A pack gives the folder of its first point."""
    options = {"max": retry.max, "max-memory": retry.max_memory, "memory-limit": memory_limit(job)}
    words = " ".join(f"--{name}={value}" for name, value in options.items() if value)
    return fill("retry", root=root, options=words, first_point=first_point)
