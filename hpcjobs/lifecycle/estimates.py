"""Asking Slurm when jobs would start, within a number of queries and a time."""

import contextlib
import re
import time
from functools import cached_property
from typing import NamedTuple

from hpcjobs.core.findings import Refusal
from hpcjobs.core.units import UNLIMITED
from hpcjobs.detect.occupancy import Node, read_nodes, reserved_nodes
from hpcjobs.detect.sources import current_user
from hpcjobs.detect.waiting import Queue, queues_by_partition
from hpcjobs.lifecycle.drawbacks import request_of
from hpcjobs.lifecycle.placements import Option
from hpcjobs.planning.job import Job
from hpcjobs.slurm.client import SlurmError, Start, call, estimated_start, is_unanswered
from hpcjobs.slurm.values import BadHostList, expand_hosts
from hpcjobs.spec.cluster import Partition

WAITS_ANYWHERE = ("begin", "dependency", "hold")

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

    @property
    def seconds_left(self) -> float:
        return 0 if self.failure else max(self._deadline - time.monotonic(), 0)

    def estimate(self, script: str, job: Job | None, may_ask: bool = True) -> Estimate:
        """`job` is the script's. Scripts that ask for the same share an answer."""
        request = tuple(re.findall(r"(?m)^#SBATCH (?!--job-name|--output).*", script))
        if request not in self._answers:
            if not (may_ask and self.queries_left and self.seconds_left):
                return Estimate(None, "Slurm was not asked")
            self.queries_left -= 1
            self._answers[request] = self._asked(script, job)
        return self._answers[request]

    def _asked(self, script: str, job: Job | None) -> Estimate:
        try:
            start = estimated_start(script, self.seconds_left)
        except SlurmError as problem:
            self.failure = problem.last_line if is_unanswered(problem) else None
            said = re.sub(r"(?m)^(sbatch: |error: |allocation failure: )+", "", str(problem)).split("\n")
            return Estimate(None, f"Slurm: {'; '.join(said[-2:])}", is_refused=not self.failure)
        if start.partition in self._down:
            return Estimate(None, "its state is down", is_refused=True)
        wait = round(start.time - time.time())
        with contextlib.suppress(BadHostList, Refusal):
            wait = 0 if wait < _NOW_SECONDS or (job and self._has_a_clear_way(job, start)) else wait
        return Estimate(wait)

    def _has_a_clear_way(self, job: Job, start: Start) -> bool:
        """Slurm's estimate adds the time of all pending jobs, also of those that wait for a dependency or a limit."""
        if any(name in job.directives for name in (*WAITS_ANYWHERE, "licenses", "clusters")):
            return False
        queue = self._queues.get(start.partition)
        if not queue or queue.rivals:
            return False
        room = {node.name: _room(node, job) for node in self._nodes if start.partition in node.partitions}
        hosts = expand_hosts(start.nodes)
        if not all(map(room.get, hosts)) or sum(room.values()) < len(hosts) + queue.new:
            return False
        end = time.time() + (request_of(job).time or UNLIMITED)
        return reserved_nodes(self._reservations, end).isdisjoint(hosts)

    def likely_first(self, options: list[Option], most: int) -> list[Option]:
        """Where only `most` can be asked about, those with room for the job come first. That takes one call."""

        def has_room(option: Option) -> bool:
            assert option.job
            nodes = (node for node in self._nodes if node.cpus and option.partition in node.partitions)
            return request_of(option.job).nodes <= sum(_room(node, option.job) > 0 for node in nodes)

        return options if len(options) <= most else sorted(options, key=has_room, reverse=True)

    @cached_property
    def _down(self) -> list[str]:
        """Such a partition takes jobs and starts none, which Slurm's estimate overlooks."""
        return re.findall(r"(?m)^PartitionName=(\S+) .* State=DOWN\b", self._show("partition", "--all"))

    @cached_property
    def _queues(self) -> dict[str, Queue]:
        try:
            return queues_by_partition(self.seconds_left / 4)
        except SlurmError:
            return {}

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(read_nodes(self._show("node", "--all", "--details"), current_user()))

    @cached_property
    def _reservations(self) -> str:
        return self._show("reservation")

    def _show(self, entity: str, *options: str) -> str:
        command = ("scontrol", *options, "--oneliner", "show", entity)
        try:
            return call(*command, timeout=self.seconds_left / 2, in_epoch_time=True).stdout
        except SlurmError:
            return ""


def _room(node: Node, job: Job) -> int:
    """How many such jobs the node could start now."""
    request, placement = request_of(job), job.choice.chosen
    slots = job.pack.shape.parallel if job.pack else 1
    if request.exclusive or job.cluster.partitions.get(placement.partition or "", Partition()).whole_nodes:
        return int(node.is_empty and node.cpus > 0)
    gpus = sum(free for pool, free in node.gpus if placement.ask.slurm_name in ("", None, pool.slurm_name))
    needs = (request.gpus.count, slots * placement.share.held_cpus, slots * (placement.share.held_memory or 0))
    return min(has // need for has, need in zip((gpus, node.cpus, node.memory), needs, strict=True) if need)
