"""On the login node: what became of the run that a command was queueing when its connection broke."""

import socket
import time
from pathlib import Path
from typing import Any

from hpcjobs.api.runs import Run, polled, submitted_run
from hpcjobs.core.findings import Place, refusal
from hpcjobs.runs import folder
from hpcjobs.runs.store import discard

_PATIENCE_SECONDS = 30


def queued_earlier(note: dict[str, Any]) -> Run | None:
    """None if it is certain that nothing was queued, and that nothing will be."""
    path, number = Path(note["dir"]), note["number"]
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        if not (path / folder.RECORD).exists():
            return None
        run = folder.Run.open(path)
        submission = next((each for each in run.submissions() if each.number == number), None)
        if submission is None and number > 1:
            return None  # Only one command can claim that number.
        # The earlier command may still be there, if the login node has not noticed the break.
        if submission is None and run.claim(folder.Submission(1, "sbatch", socket.gethostname(), time.time(), [])):
            discard(path)
            return None
        if submission and not submission.unanswered:
            return _answered(run, submission, note)
        if time.monotonic() > deadline:
            message = "this command was cut off while it was submitting this run, and Slurm's answer is not known"
            fix = f"`hpcjobs resume {run.id}` submits it if there is no job; the same command now makes a new run"
            raise refusal("already-submitted", Place(str(path)), message, fix)
        time.sleep(1)
        polled(path)  # It looks for a job whose id was lost.


def _answered(run: folder.Run, submission: folder.Submission, note: dict[str, Any]) -> Run | None:
    if any(queued.abandoned for queued in submission.queued):
        return None  # Slurm refused a part, and the rest was taken back.
    if run.record.is_trial:
        what = f"the trial {run.id}, and with `--try` the run that waits for it"
    elif note["is_edited"]:
        what = f"with the files as they were then, run {run.id}"
    elif polled(run.path)[0].state == "CANCELLED":
        what = f"run {run.id}, which has since been cancelled"
    else:
        return submitted_run(run, submission)
    message = f"before its connection broke, this command submitted {what}; this time it submitted nothing"
    fix = "see `hpcjobs status`; for a new run, give the command once more"
    raise refusal("already-submitted", Place(str(run.path)), message, fix)
