"""`check --live`: the controller's own verdict."""

import re
from collections.abc import Iterator

from hpcjobs.core.findings import Finding, error, note, warning
from hpcjobs.planning.job import Job
from hpcjobs.render.script import render_script
from hpcjobs.slurm.client import SlurmError, call, is_unanswered


def slurms_verdict(job: Job) -> Iterator[Finding]:
    place = job.recipe.origins.file
    try:
        answer = call("sbatch", "--test-only", stdin=render_script(job)).stderr
    except SlurmError as problem:
        said = " ".join(str(problem).split())
        if is_unanswered(problem):
            yield error("no-slurm", place, f"Slurm could not be reached: {said}", "run `check --live` on a login node")
        elif re.search(r"not available \(down|reserved for", said):
            # --test-only refuses what a real submission would queue.
            yield warning("slurm-refused", place, f"the job would wait: {said}", "look at `sinfo -R`")
        else:
            fix = "change the request; if no other finding says how, the site has a rule that its profile lacks"
            yield error("slurm-refused", place, f"Slurm would refuse the job: {said}", fix)
        return
    if start := re.search(r"to start at (\S+).*?(?: in partition (\S+))?$", answer, re.MULTILINE):
        message = f"Slurm expects the job to start at {start[1]}" + (f" in partition {start[2]}" if start[2] else "")
        yield note("expected-start", place, message, "a shorter time limit or fewer resources may start sooner")
