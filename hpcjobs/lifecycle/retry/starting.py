"""At each start of a job. Slurm itself requeues one whose node fails, so that retry is counted here."""

import contextlib
import re

from hpcjobs.diagnosis.causes import all_rules
from hpcjobs.diagnosis.cures import failed_nodes
from hpcjobs.lifecycle.retry.job import NotRetried, OwnJob
from hpcjobs.lifecycle.retry.member import Member
from hpcjobs.runs.retries import Start, all_used, in_words

_ENDED_IN_ORDER = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT|hpcjobs: requeueing job")


def may_run(job: OwnJob) -> bool:
    if not job.members:
        return True
    if job.is_cancelled():
        job.cancel()
        return False
    going = [member for member in job.members if _begin(member, job)]
    return bool(going) and not _has_moved(job._replace(members=going))


def _begin(member: Member, job: OwnJob) -> bool:
    """False if it has no retry left for this start."""
    sizes = [log.stat().st_size if log.is_file() else 0 for log in member.logs]
    nodes = _lost_nodes(member)
    member.starts.append(Start(member.task.submission.number, job.restart, job.most_retries, job.nodes, sizes))
    if nodes is not None:
        named = f" ({', '.join(nodes)})" if nodes else ""
        cause, last = f"A node of the job failed{named}.", member.starts[-2]
        if refusal := all_used(member.starts):
            member.start.cause, member.start.bad_nodes = cause, nodes
            member.give_up(refusal)
            member.say(f"error: a node failed{named}, and {refusal}")
            member.end_in_pack()
        else:
            last.cause, last.outcome, last.is_retried, last.bad_nodes = cause, "", True, nodes
            if set(nodes) & set(job.nodes) and not job.exclusion():
                last.outcome, last.bad_nodes = "on the same nodes, since there are no others", []
            member.say(in_words(member.starts)[-1])
    member.save()
    return not member.start.is_settled


def _lost_nodes(member: Member) -> list[str] | None:
    """None unless a node's failure ended its last start; empty if nothing names that node."""
    if not member.starts or member.start.is_retried or member.start.has_moved or not member.was_running:
        return None
    last, text = member.start, member.logged()
    if any(phrase.found_in(text, text.lower()) for phrase in all_rules()["node-failure"].matches):
        return failed_nodes(text) or (last.nodes if len(last.nodes) == 1 else [])
    # The first node writes the log, so its own death leaves no word there.
    return None if last.has_ended or _ENDED_IN_ORDER.search(text) else last.nodes[:1]


def _has_moved(job: OwnJob) -> bool:
    """A job can be changed only while it waits. If Slurm has requeued it without its cure, it waits once more."""
    if any(start.has_moved for start in job.members[0].starts[-2:]):
        return False
    exclusion = job.exclusion() if set(job.bad_nodes) & set(job.nodes) else None
    memory = job.wanted_memory if job.wanted_memory and job.wanted_memory > (job.memory() or 0) else None
    if not (exclusion or memory):
        return False
    for member in job.members:
        member.start.has_moved = True
        member.save()
        member.say("the job is requeued, since it has got " + ("too little memory" if memory else "a node that failed"))
    with contextlib.suppress(NotRetried):
        job.requeue("RUNNING", memory, exclusion)
        return True
    for member in job.members:
        member.start.has_moved = False
        member.save()
    return False
