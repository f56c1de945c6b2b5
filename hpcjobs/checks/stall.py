"""A `stall` that cannot end the job, or cannot say where it hung."""

import re
from collections.abc import Iterator

from hpcjobs.core.findings import Finding, warning
from hpcjobs.core.units import short_time
from hpcjobs.planning.job import Job
from hpcjobs.planning.stall import grace_seconds, is_watched

# The stacks need a folder that the script puts on PYTHONPATH.
_LOSES_PYTHONPATH = re.compile(
    r"""(?m)^[^#\n]*?(?<![\w.])(PYTHONPATH=(?![^\n]*\$\{?PYTHONPATH)\S*|python[\d.]*(?: -[uB])* -[uB]*[IES]\w*)"""
)


def check_stall(job: Job) -> Iterator[Finding]:
    place, grace, limit = job.recipe.origins.place("stall"), grace_seconds(job), job.request.time
    if not is_watched(job):
        message = "`stall` has no effect on several hosts without Slurm, since no host sees the others' progress"
        yield warning("stall-has-no-effect", place, message, "remove it")
    elif job.on_slurm and limit and grace >= limit:
        message = f"`stall` ends no job in its first {short_time(grace)}, and the time limit is {short_time(limit)}"
        fix = "shorten `stall`; a number without a unit is minutes, so write `90s` for seconds"
        yield warning("stall-has-no-effect", place, message, fix)
    for key, shell in (("node_setup", job.recipe.node_setup), ("run", job.recipe.run or "")):
        if found := _LOSES_PYTHONPATH.search(shell if isinstance(shell, str) else " ".join(shell)):
            message = f"`{found[1]}` drops the job's PYTHONPATH, so `stall` cannot record where that Python hangs"
            fix = "set PYTHONPATH under `env`, and run Python without -I, -E and -S"
            yield warning("stall-without-stacks", job.recipe.origins.place(key), message, fix)
