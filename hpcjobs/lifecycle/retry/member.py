"""What is retried: a job, a task of an array, or one point of a pack. Only here do these differ."""

import contextlib
from pathlib import Path

from hpcjobs.diagnosis.cures import log_ends
from hpcjobs.runs.packs import progress_of
from hpcjobs.runs.retries import Start, save_starts, starts_of
from hpcjobs.runs.tasks import Task, read_status_files
from hpcjobs.slurm.client import ENDED


class Member:
    def __init__(self, task: Task) -> None:
        self.task, self.starts = task, starts_of(task)
        self._in_pack = progress_of(task) if task.job.pack else None

    @property
    def start(self) -> Start:
        return self.starts[-1]

    def save(self) -> None:
        save_starts(self.task, self.starts)

    @property
    def is_open(self) -> bool:
        """Whether its Slurm job would run it, if that started again."""
        return not (self._in_pack and self._in_pack.state in ENDED)

    @property
    def was_running(self) -> bool:
        """When its Slurm job ended. A point may still have been waiting for its turn."""
        return not self._in_pack or (self._in_pack.state, self._in_pack.number) == ("RUNNING", self.start.restart)

    @property
    def is_cancelled(self) -> bool:
        task = self.task
        return task.pack_cancel_mark.exists() if self._in_pack else read_status_files(task.folder).was_cancelled

    @property
    def status(self) -> int | None:
        """None if it was killed before it could write one."""
        return None if self._in_pack else read_status_files(self.task.folder).exit_code

    @property
    def logs(self) -> list[Path]:
        """A point's own log comes before that of its pack."""
        return list(dict.fromkeys([*self.task.logs, *self.task.job_logs]))

    def logged(self) -> str:
        """The end of what its latest start has logged."""
        return "\n".join(log_ends(self.logs, self.start.log_sizes))

    def say(self, message: str) -> None:
        """In its log, which may be full. The output of a step that has outlived the job's shell goes nowhere."""
        with contextlib.suppress(OSError), self.logs[0].open("a", errors="replace") as log:
            log.write(f"hpcjobs: {message}\n")

    def give_up(self, reason: str) -> None:
        start = self.start
        start.is_retried, start.is_settled, start.outcome, start.memory = False, True, reason, None

    def end_in_pack(self) -> None:
        """A pack that starts again would otherwise run it."""
        if self._in_pack:
            status = self._in_pack.number if self._in_pack.state == "REQUEUED" else 1
            with self.task.pack_file.open("a") as file:
                file.write(f"FAILED {status}\n")
