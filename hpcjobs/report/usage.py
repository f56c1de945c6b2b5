"""What each job used: from accounting, or else from what the job left in its folder."""

import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from hpcjobs.backends import by_scheduler
from hpcjobs.core.units import UNLIMITED, parse_memory, parse_time
from hpcjobs.runs.folder import GPU_USE
from hpcjobs.runs.packs import point_usage
from hpcjobs.runs.retries import memory_now
from hpcjobs.runs.status import JobStatus
from hpcjobs.slurm.accounting import Usage

_GPU_SAMPLE = re.compile(r"^(?:([\d/]+ [\d:.]+), *)?(\d+), *(\d+)(?:, *\d+)?$", re.MULTILINE)


def usage_of(jobs: list[JobStatus]) -> list[Usage]:
    measured: dict[Path, Usage | None] = {}
    for backend, tasks in by_scheduler((job.task for job in jobs), lambda task: task).items():
        measured.update(zip((task.folder for task in tasks), backend.usage(tasks), strict=True))
    return [_with_gpu_samples(_usage(job, measured[job.task.folder]), job.task.folder) for job in jobs]


def _usage(job: JobStatus, measured: Usage | None) -> Usage:
    """The directives and the status files fill in what the backend did not measure."""
    measured = point_usage(job) if job.task.job.pack else measured
    if not measured or not (measured.seconds or measured.cpu_seconds):
        measured = Usage(seconds=job.seconds)
    directives = job.task.directives
    limit, memory = parse_time(str(directives.get("time"))), parse_memory(str(directives.get("mem")))
    memory = (job.task.job.retries and memory_now(job.task)) or memory
    return measured._replace(
        limit_seconds=measured.limit_seconds or (limit if limit != UNLIMITED else None),
        memory_asked=measured.memory_asked or (memory * 1024**2 if memory else None),
    )


def _with_gpu_samples(usage: Usage, folder: Path) -> Usage:
    try:
        samples = _GPU_SAMPLE.findall((folder / GPU_USE).read_text(errors="replace"))
    except OSError:
        return usage
    if not samples:
        return usage
    return usage._replace(
        gpu_percent=_mean_over_time([(_moment(stamp), float(busy)) for stamp, busy, _ in samples]),
        gpu_memory_used=max(int(used) for _, _, used in samples) * 1024**2,
    )


def _moment(stamp: str) -> float:
    try:
        return datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp()
    except ValueError:
        return 0


def _mean_over_time(samples: list[tuple[float, float]]) -> float:
    """The samples thin out, so each round of them, one for each GPU, stands for the time since the round before."""
    rounds: list[tuple[float, list[float]]] = []
    for moment, busy in samples:
        if not rounds or moment - rounds[-1][0] > 0.5:
            rounds.append((moment, []))
        rounds[-1][1].append(busy)
    weighted = [(now - before, sum(values) / len(values)) for (before, _), (now, values) in pairwise(rounds)]
    weighted = weighted or [(1, sum(rounds[0][1]) / len(rounds[0][1]))]
    return sum(weight * busy for weight, busy in weighted) / sum(weight for weight, _ in weighted)
