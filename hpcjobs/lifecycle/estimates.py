"""Asking Slurm when jobs would start, within a number of queries and a time."""

import re
import time
from typing import NamedTuple

from hpcjobs.detect.occupancy import Node, read_nodes
from hpcjobs.detect.sources import current_user
from hpcjobs.lifecycle.placements import Option, request_of
from hpcjobs.slurm.client import SlurmError, call, estimated_start, is_unanswered

_NOW_SECONDS = 60  # The clocks may differ, and a few seconds are not worth a move.


class Estimate(NamedTuple):
    wait: int | None  # Seconds; 0 is now.
    reason: str | None = None  # Why there is none.
    is_refused: bool = False

    @property
    def rank(self) -> tuple[bool, bool, int]:
        return self.is_refused, self.wait is None, (self.wait or 0) // 60


class Estimator:
    def __init__(self, queries: int, seconds: float) -> None:
        self.queries_left, self._deadline = queries, time.monotonic() + seconds
        self.failure: str | None = None  # Once Slurm has not answered, it is not asked again.
        self._answers: dict[tuple[str, ...], Estimate] = {}
        self._nodes: list[Node] | None = None

    @property
    def seconds_left(self) -> float:
        return 0 if self.failure else max(self._deadline - time.monotonic(), 0)

    def estimate(self, script: str, may_ask: bool = True) -> Estimate:
        """Scripts that ask for the same share an answer."""
        request = tuple(re.findall(r"(?m)^#SBATCH (?!--job-name|--output).*", script))
        if request not in self._answers:
            if not (may_ask and self.queries_left and self.seconds_left):
                return Estimate(None, "Slurm was not asked")
            self.queries_left -= 1
            self._answers[request] = self._asked(script)
        return self._answers[request]

    def _asked(self, script: str) -> Estimate:
        try:
            wait = round(estimated_start(script, self.seconds_left) - time.time())
        except SlurmError as problem:
            self.failure = problem.last_line if is_unanswered(problem) else None
            said = re.sub(r"(?m)^(sbatch: |error: |allocation failure: )+", "", str(problem)).split("\n")
            return Estimate(None, f"Slurm: {'; '.join(said[-2:])}", is_refused=not self.failure)
        return Estimate(wait if wait >= _NOW_SECONDS else 0)

    def likely_first(self, options: list[Option], most: int) -> list[Option]:
        """Where only `most` can be asked about, those with room for the job come first. That takes one call."""
        if len(options) <= most:
            return options
        if self._nodes is None:
            try:
                command = ("scontrol", "--all", "--details", "--oneliner", "show", "node")
                self._nodes = list(read_nodes(call(*command, timeout=self.seconds_left / 2).stdout, current_user()))
            except SlurmError:
                self._nodes = []
        nodes = [node for node in self._nodes if node.cpus]
        return sorted(options, key=lambda option: not _has_room(option, nodes))


def _has_room(option: Option, nodes: list[Node]) -> bool:
    assert option.job
    request, placement = request_of(option.job), option.job.choice.chosen
    return request.nodes <= sum(
        sum(free for pool, free in node.gpus if placement.ask.slurm_name in ("", pool.slurm_name)) >= request.gpus.count
        for node in nodes
        if option.partition in node.partitions and node.cpus >= placement.share.held_cpus
    )
