"""For `why`: another placement in which a waiting job would start now."""

import re
from contextlib import suppress

from hpcjobs.backends import backend_named
from hpcjobs.core.findings import Refusal
from hpcjobs.diagnosis import Cause
from hpcjobs.runs.status import JobStatus, RunStatus

_SECONDS = 5
# With any other reason, the job would wait elsewhere too.
_WAITS_FOR_NODES = re.compile(r"$|Resources|Priority|ReqNodeNotAvail|Nodes.required|NodeDown|Partition(Down|Inactive)")


def placed_elsewhere(status: RunStatus) -> list[Cause]:
    waiting = (job for job in status.jobs if job.state == "PENDING" and _WAITS_FOR_NODES.match(job.reason))
    job = next((each for each in waiting if not backend_named(each.task.submission.backend).runs_here), None)
    if job and not status.run.record.is_trial:
        with suppress(Refusal, OSError):  # The run's recipe, or the folder that it came from, may be gone.
            return _causes(status, job)
    return []


def _causes(status: RunStatus, job: JobStatus) -> list[Cause]:
    from hpcjobs.lifecycle.sooner import RULE, sooner_elsewhere
    from hpcjobs.lifecycle.stored import load_stored, working_in

    run = status.run
    with working_in(run.record.submitted_from):
        inputs = load_stored(run)
        step = next((each for each in inputs.loaded.steps if each.name == job.task.job.step), None)
        sooner = step and sooner_elsewhere(inputs, step, _SECONDS)
    if not sooner:
        return []
    cost = ", which ends its running jobs too" * any(each.state == "RUNNING" for each in status.jobs)
    fix = (
        f"Run `hpcjobs cancel {run.id}`{cost}, then `hpcjobs resume {run.id} {sooner.options}`. "
        f"Next time, {f'{sooner.condition}, ' * bool(sooner.condition)}submit with `--soonest`."
    )
    return [Cause(RULE, f"The job would start now in {sooner.where}.", "the estimate of `sbatch --test-only`", fix)]
