"""Choosing runs by name, project, state and age."""

import os
import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.findings import Place, refusal, suggest
from hpcjobs.core.units import parse_time
from hpcjobs.runs.folder import EXIT_STATUS, Run
from hpcjobs.runs.status import UNKNOWN, RunStatus
from hpcjobs.slurm.client import ENDED

_STATES = sorted({*ENDED, UNKNOWN, "PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "REQUEUED"})


class Selection(NamedTuple):
    """What is left out chooses every run."""

    name: str | None  # A pattern.
    project: Path | None
    states: list[str]
    since: int | None  # Seconds, as is the next.
    older_than: int | None

    @property
    def needs_states(self) -> bool:
        return bool(self.states) or (self.since, self.older_than) != (None, None)

    def may_hold(self, run: Run) -> bool:
        """As far as the record tells, so that Slurm is asked about fewer runs."""
        name, folder = run.record.name, run.record.submitted_from
        is_named = self.name in (None, name) or fnmatchcase(name, self.name or "")
        return is_named and (self.project is None or Path(folder).is_relative_to(self.project))

    def holds(self, status: RunStatus) -> bool:
        if not self.may_hold(status.run) or (self.states and status.state not in self.states):
            return False
        is_recent = self.since is None or age_of(status) <= self.since
        return is_recent and (self.older_than is None or age_of(status) > self.older_than)


def age_of(status: RunStatus) -> float:
    """Seconds since the run was last active. One that was made long ago may have been resumed, or have waited long."""
    if not status.is_over:
        return 0
    last = status.last_submission.time if status.last_submission else status.run.record.created
    files = (path for job in status.jobs for path in (job.task.folder / EXIT_STATUS, job.task.logs[0]))
    return max(time.time() - max([last, *(os.path.getmtime(path) for path in files if os.path.exists(path))]), 0)


def read_states(given: str | Sequence[str]) -> list[str]:
    words = [given] if isinstance(given, str) else given
    states = [state.strip().upper() for word in words for state in word.split(",")]
    for state in states:
        if state not in _STATES:
            raise refusal("bad-value", Place("--state"), f"there is no state `{state}`", suggest(state, _STATES))
    return states


def read_age(text: str | None, option: str) -> int | None:
    """It needs a unit: `30` may be meant as days, and would be minutes to Slurm."""
    if text is None:
        return None
    if re.fullmatch(r"0+[smhdw]", text):  # No time limit can be this.
        return 0
    seconds = parse_time(text) if text[:1].isdecimal() and text[-1].isalpha() else None
    if seconds is None:
        fix = "write a number with a unit, like `90m`, `12h`, `30d` or `2w`"
        raise refusal("bad-value", Place(option), f"`{text}` is not an age", fix)
    return seconds
