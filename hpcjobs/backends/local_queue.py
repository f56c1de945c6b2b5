"""The local backend's Slurm: it runs a submission's jobs in order, and ends those that are marked as cancelled."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from hpcjobs.backends import latest_tasks
from hpcjobs.backends.recording import mark_cancelled
from hpcjobs.core.files import write_atomically
from hpcjobs.runs.folder import CANCELLED, EXIT_STATUS, USAGE, Run, write_record
from hpcjobs.runs.packs import pack_arguments
from hpcjobs.runs.tasks import Task
from hpcjobs.runtime.placement import own_cpus

_GRACE_SECONDS = 35  # torchrun gives its workers 30.
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# A function, since no change to PATH can put a real srun before it.
_WITH_SRUN = """eval "srun() { $(printf '%q ' "$1" -IS "$2") \\"\\$@\\"; }" && export -f srun && exec bash "${@:3}" """

_stopping = threading.Event()


def _is_cancelled(task: Task) -> bool:
    """A pack ends its own points."""
    return _stopping.is_set() or (not task.job.pack and (task.folder / CANCELLED).exists())


class _Running:
    def __init__(self, task: Task, cpus: int) -> None:
        self.task, self.began, self.cpus = task, time.monotonic(), cpus
        self.told_to_end: float | None = None
        environ = {**os.environ, "SLURM_CPUS_ON_NODE": str(cpus)}
        if task.array_index is not None:
            environ["SLURM_ARRAY_TASK_ID"] = str(task.slurm_index)
        stand_in, run = Path(__file__).with_name("local_srun.py"), task.run.path
        arguments = [f"--run-dir={run}", *pack_arguments(task.run, task.submission, task.queued)]
        with task.job_logs[0].open("ab") as log, task.job_logs[-1].open("ab") as errors:
            self.process = subprocess.Popen(
                ["bash", "-c", _WITH_SRUN, "bash", sys.executable, stand_in, run / task.job.script, *arguments],
                cwd=str(task.job.directives.get("chdir", ".")),
                env=environ,
                stdout=log,
                stderr=errors,
                start_new_session=True,
            )

    def has_ended(self) -> bool:
        pid, status, usage = os.wait4(self.process.pid, os.WNOHANG)
        if not pid:
            self._end_if_cancelled()
            return False
        self.process.returncode = code = os.waitstatus_to_exitcode(status)
        if self.task.job.pack:
            return True
        used = {
            "cpus": self.cpus,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "seconds": time.monotonic() - self.began,
        }
        with contextlib.suppress(OSError):  # The other jobs go on, also where the folder is full.
            self.task.folder.mkdir(parents=True, exist_ok=True)
            # The script cannot write it if it was killed, or lost its trap.
            write_atomically(self.task.folder / EXIT_STATUS, f"{code if code >= 0 else 128 - code}\n")
            write_record(self.task.folder / USAGE, {**used, "largest_process_bytes": usage.ru_maxrss * _RSS_UNIT})
        return True

    def _end_if_cancelled(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.told_to_end is None and _is_cancelled(self.task):
                self.told_to_end = time.monotonic()
                os.killpg(self.process.pid, signal.SIGTERM)
            elif self.told_to_end is not None and time.monotonic() > self.told_to_end + _GRACE_SECONDS:
                os.killpg(self.process.pid, signal.SIGKILL)


def _mark_cancelled(tasks: list[Task]) -> None:
    for task in (task for task in tasks if not (task.folder / EXIT_STATUS).exists()):
        mark_cancelled(task)


def _start(task: Task, cpus: int) -> list[_Running]:
    if _is_cancelled(task):
        return []
    try:
        task.folder.mkdir(parents=True, exist_ok=True)
        return [_Running(task, cpus)]
    except OSError as problem:
        with contextlib.suppress(OSError):
            sys.stderr.write(f"hpcjobs: error: the job could not start: {problem}\n")
            write_atomically(task.folder / EXIT_STATUS, "1\n")
        return []


def _run_step(tasks: list[Task]) -> bool:
    """One at a time, unless the recipe allows more. True if all succeeded."""
    tasks = list({(id(task.queued), task.slurm_index): task for task in tasks}.values())  # One for each pack.
    at_once = min(tasks[0].job.max_parallel or 1, len(tasks))
    cpus, successes = own_cpus(), 0
    waiting, running = tasks[::-1], list[_Running]()
    while waiting or running:
        while waiting and len(running) < at_once:
            running += _start(waiting.pop(), max(cpus // at_once, 1))
        time.sleep(0.05)
        ended = [each for each in running if each.has_ended()]
        successes += sum(each.process.returncode == 0 for each in ended)
        running = [each for each in running if each not in ended]
    return successes == len(tasks)


def main() -> None:
    run = Run.open(Path(sys.argv[1]))
    tasks = latest_tasks(run, [each for each in run.submissions() if each.number == int(sys.argv[2])])

    def stop(*_: object) -> None:
        _mark_cancelled(tasks)
        _stopping.set()

    signal.signal(signal.SIGTERM, stop)
    failed: set[str] = set()
    for step in dict.fromkeys(task.job.step for task in tasks):
        own = [task for task in tasks if task.job.step == step]
        if not failed.isdisjoint(own[0].job.after):
            _mark_cancelled(own)
            failed.add(step)
        elif not _run_step(own):
            failed.add(step)
