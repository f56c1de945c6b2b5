"""At each start of a job. Slurm itself requeues one whose node fails, so that retry is counted here."""

import contextlib
import os
import re

from hpcjobs.diagnosis.causes import all_rules
from hpcjobs.diagnosis.cures import failed_nodes, log_ends
from hpcjobs.lifecycle.retry.job import NotRetried, OwnJob, say
from hpcjobs.runs.retries import Start, all_used, bad_nodes, in_words, save_starts, starts_of
from hpcjobs.runs.tasks import Task

_ENDED_IN_ORDER = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT|hpcjobs: requeueing job")


def may_run(job: OwnJob) -> bool:
    if job.is_cancelled():
        job.cancel()
        return False
    going = [task for task in job.tasks if _begin(task, job)]
    return bool(going) and not _has_moved(job._replace(tasks=going))


def _begin(task: Task, job: OwnJob) -> bool:
    """False if it has no retry left for this start."""
    starts = starts_of(task)
    sizes = [os.path.getsize(log) if log.is_file() else 0 for log in task.logs]
    start = Start(task.submission.number, job.restart, job.most_retries, job.nodes, sizes)
    last = starts[-1] if starts and not (starts[-1].is_retried or starts[-1].has_moved) else None
    if last and (nodes := _lost_nodes(task, last)) is not None:
        named = f" ({', '.join(nodes)})" if nodes else ""
        cause = f"A node of the job failed{named}."
        if refusal := all_used(starts):
            start.cause, start.outcome, start.is_settled, start.bad_nodes = cause, refusal, True, nodes
            say(task, f"error: a node failed{named}, and {refusal}")
        else:
            last.cause, last.outcome, last.is_retried, last.bad_nodes = cause, "", True, nodes
            if set(nodes) & set(job.nodes) and not job.exclusion(nodes):
                last.outcome, last.bad_nodes = "on the same nodes, for want of others", []
            say(task, in_words(starts)[-1])
    save_starts(task, [*starts, start])
    return not start.is_settled


def _lost_nodes(task: Task, last: Start) -> list[str] | None:
    """None if that start ended in another way, as by preemption or `requeue`; empty if nothing names the node."""
    text = "\n".join(log_ends([log], size) for log, size in zip(task.logs, last.log_sizes, strict=False))
    if any(phrase.found_in(text, text.lower()) for phrase in all_rules()["node-failure"].matches):
        return failed_nodes(text) or (last.nodes if len(last.nodes) == 1 else [])
    # The first node writes the log, so its own death leaves no word there.
    return None if last.has_ended or _ENDED_IN_ORDER.search(text) else last.nodes[:1]


def _has_moved(job: OwnJob) -> bool:
    """Nodes can be excluded only while the job waits. So if a failed one is back and the job got it, it waits again."""
    failed = sorted({node for task in job.tasks for node in bad_nodes(task)} & set(job.nodes))
    starts = starts_of(job.tasks[0])
    has_tried = any(start.has_moved for start in starts[-2:])
    if not failed or has_tried or not (exclusion := job.exclusion()):
        return False
    for task in job.tasks:
        starts = starts_of(task)
        starts[-1].has_moved = True
        save_starts(task, starts)
        say(task, f"{', '.join(failed)} has failed this job before, so it waits for other nodes")
    with contextlib.suppress(NotRetried):
        job.requeue("RUNNING", exclusion=exclusion)
        return True
    return False
