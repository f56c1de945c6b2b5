"""The submitter's part in `retry`: the file that lets a job decide for itself, and whether the site lets it act."""

import os
import re
import shlex
import sys
from pathlib import Path

from hpcjobs.backends import Report
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Place, warning
from hpcjobs.render.jinja import fill
from hpcjobs.runs.folder import Queued, Run
from hpcjobs.runs.retries import NOT_TO_RUN
from hpcjobs.slurm.client import SlurmError, may_have_been_done
from hpcjobs.slurm.requeuing import job_field, update

_PACKAGES = Path(__file__).parents[2]
_OWN_DISK = re.compile(r"/(tmp|var/tmp|dev/shm|run)/")
_BY_HAND = "after a fault, run `hpcjobs resume RUN --fix`"


def prepare(run: Run, report: Report) -> None:
    """The job's environment has no hpcjobs, so the job calls this one. It needs no library and no setting."""
    program = f"import sys; sys.path.append({str(_PACKAGES)!r}); from hpcjobs.lifecycle.retry import main; main()"
    text = fill(
        "hpcjobs.retry",
        library_path=shlex.quote(f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}"),
        python=shlex.join([os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", program]),
        not_to_run=NOT_TO_RUN,
    )
    write_atomically(run.path / "hpcjobs.retry.sh", f"{text}\n")
    local = [path for path in (os.path.realpath(sys.executable), str(_PACKAGES)) if _OWN_DISK.match(path)]
    if local and not _OWN_DISK.match(str(run.path)):
        message = f"the job calls hpcjobs to decide on a retry, and the nodes may not see {local[0]}"
        report(_unavailable(run, message, "install hpcjobs on a shared file system"))


def check_site(run: Run, queued: Queued, report: Report) -> None:
    """A site's submit filter may take `--requeue` away, or keep users from changing their jobs."""
    job_id = queued.id or ""
    try:
        may_requeue = job_field(job_id, "Requeue", queued.cluster)
        if may_requeue == "0":
            message = "this site does not let the job be requeued, so it will not be retried"
            report(_unavailable(run, message, _BY_HAND))
        elif may_requeue == "1":
            update(job_id, {"Requeue": 1}, queued.cluster)  # It changes nothing.
    except SlurmError as problem:
        if _is_a_refusal(problem):
            said = " ".join(str(problem).split())
            message = (
                f"this site does not let you change a job, so a retry cannot give it more memory or other nodes: {said}"
            )
            report(_unavailable(run, message, _BY_HAND))


def _is_a_refusal(problem: SlurmError) -> bool:
    is_beside_the_point = re.search(r"squeue|load_jobs|finished|Invalid job id|Unable to contact", str(problem))
    return not (is_beside_the_point or may_have_been_done(problem))


def _unavailable(run: Run, message: str, fix: str) -> Finding:
    return warning("retry-unavailable", Place(str(run.path)), message, fix)
