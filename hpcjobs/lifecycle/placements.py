"""The placements that a step could have, and one reason for each that is turned down. Slurm is not asked here."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.suggest import Fields, changes_of, with_fields
from hpcjobs.core.findings import Changes, Finding, Refusal
from hpcjobs.core.units import UNLIMITED, short_time
from hpcjobs.detect.partitions import purpose_by_name
from hpcjobs.hardware.catalogue import Gpu
from hpcjobs.planning.gpus import GpuChooser, needed_precision
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.job import Job
from hpcjobs.planning.partition import is_offered, is_selected, leaves_gpus_idle
from hpcjobs.planning.plan import Plan, make_plan
from hpcjobs.render.script import render_script
from hpcjobs.spec.cluster import Partition
from hpcjobs.spec.layers import override
from hpcjobs.spec.steps import Step
from hpcjobs.spec.tree import merge

_CARD_RULES = frozenset({"precision-unsupported", "torch-no-kernels", "driver-too-old", "mig-slices"})
_SHORT_SECONDS = 2 * 3600  # A partition that allows no more is meant for tests.
_PARTITION_LINE = re.compile(r"(?m)^#SBATCH --partition=.*\n")


class Option(NamedTuple):
    partition: str
    fields: Fields  # What the step's recipe must say for it.
    job: Job | None  # The step's largest. None if it cannot be planned.
    reason: str | None = None  # Why it is turned down.

    @property
    def cards(self) -> list[Gpu]:
        return cards_of(self.job) if self.job else []


def cards_of(job: Job) -> list[Gpu]:
    return list(dict.fromkeys(each.gpu for each in job.choice.chosen.ask.candidates))


def script_in(job: Job, partition: str) -> str:
    """The job's script with only its partition changed."""
    return _PARTITION_LINE.sub(lambda _: f"#SBATCH --partition={partition}\n", render_script(job), count=1)


class Placements:
    """All points of a sweep get one placement, so that the recipe that the run keeps can state it."""

    def __init__(self, inputs: Inputs, step: Step) -> None:
        self.inputs, self.step = inputs, step
        self._swept = {key for point in step.points or () for key in point.values}
        self._plan = self._planned(step)
        self.usual = _largest(self._plan)
        self.named = (self.usual.request.partition or "").replace(",", " ").split()
        self.homes = self.named or [self.usual.choice.chosen.partition or ""]  # Where it goes without --soonest.

    @property
    def can_move(self) -> bool:
        return self._may_change({"partition": "any"}) and "partition" not in self.usual.request.left_to_site

    @cached_property
    def _findings(self) -> list[Finding]:
        return _problems(self._plan)

    @property
    def card_faults(self) -> list[Finding]:
        """Of the usual placement."""
        return [each for each in self._findings if self._is_about_a_card(each)]

    def options(self, beyond_named: bool = False) -> Iterator[Option]:
        """One for each partition; where not every card of it will do, also one for each kind of card."""
        for name in self.named if self.named and not beyond_named else self.inputs.cluster.partitions:
            if reason := self._unsuitable(name):
                yield Option(name, {}, None, reason)
                continue
            whole = self.judged(name, {})
            covered = [] if whole.reason else whole.cards
            narrower = [self.judged(name, fields) for fields in self._other_cards(name, covered)]
            if not (whole.reason and any(each.reason is None for each in narrower)):
                yield whole
                narrower = [each for each in narrower if each.reason is None]
            yield from narrower

    def judged(self, partition: str, fields: Fields) -> Option:
        fields = fields if [partition] == self.named else {**fields, "partition": partition}
        try:
            plan = self._planned(self._changed_step(fields))
        except Refusal as refused:
            return Option(partition, fields, None, refused.findings[0].message)
        job = _largest(plan)
        if violations := [each for job in plan.jobs for each in job.choice.chosen.violations]:
            return Option(partition, fields, None, violations[0].reason)
        # What a plain submit would warn of too is not this placement's fault.
        accepted = {each.rule for each in self._findings if not self._is_about_a_card(each)}
        faults = (each.message for each in _problems(plan) if each.severity == "error" or each.rule not in accepted)
        return Option(partition, fields, job, next(faults, None) or self._unchecked(job))

    def preference(self, option: Option) -> tuple[object, ...]:
        """Among those that start equally soon: an ordinary partition, the usual one, then the newest cards."""
        partition = self.inputs.cluster.partitions.get(option.partition, Partition())
        is_special = bool(purpose_by_name(option.partition)) or (partition.max_time or UNLIMITED) <= _SHORT_SECONDS
        is_usual = option.partition in self.homes
        is_slice = any(gpu.mig for gpu in option.cards)
        major, minor = min((gpu.card.capability or (0, 0) for gpu in option.cards), default=(0, 0))
        return is_special, not is_usual, is_slice, -major, -minor

    def changes(self, fields: Fields) -> Changes:
        prefix = f"steps.{self.step.name}." if self.step.name else ""
        return Changes({prefix + key: value for key, value in changes_of(self.usual, fields).items()})

    def moved(self, inputs: Inputs, fields: Fields) -> Inputs:
        """As if the changes had been given with `--set`."""
        tree = inputs.loaded.tree
        for key, value in self.changes(fields).items():
            tree = merge(tree, override(f"{key}={as_typed(value)}", tree, []))
        steps = (self._changed_step(fields) if each.name == self.step.name else each for each in inputs.loaded.steps)
        return inputs._replace(loaded=inputs.loaded._replace(tree=tree, steps=tuple(steps)))

    def _changed_step(self, fields: Fields) -> Step:
        return self.step._replace(variants=tuple(with_fields(each, self.usual, fields) for each in self.step.variants))

    def _planned(self, step: Step) -> Plan:
        return make_plan(self.inputs._replace(loaded=self.inputs.loaded._replace(steps=(step,))))

    def _may_change(self, fields: Fields) -> bool:
        """Not what a sweep varies, and no option of the recipe's own that would have to go."""
        changes = changes_of(self.usual, fields)
        keys = {*changes, *fields, *(f"sbatch.{key}" for key in fields)}
        return None not in changes.values() and not any({key, key.partition(".")[0]} & keys for key in self._swept)

    def _is_about_a_card(self, finding: Finding) -> bool:
        """A torch that is built for CPUs alone is as good on one card as on another."""
        build = self.usual.build
        is_for_cpus = finding.rule == "torch-no-kernels" and build is not None and build.variant == "cpu"
        return finding.rule in _CARD_RULES and not is_for_cpus

    def _unsuitable(self, name: str) -> str | None:
        """What no rule forbids, but nobody would want done for them."""
        job, partitions = self.usual, self.inputs.cluster.partitions
        request, partition = job.request, partitions.get(name, Partition())
        home = partitions.get(job.choice.chosen.partition or "", Partition())
        if name in self.named:
            return None
        if not is_offered(partition, request):
            return "it is used only when it is named"
        if name == job.choice.chosen.partition:
            return None
        if is_selected(home, request) and not is_selected(partition, request):
            return f"QOS {request.qos} selects another partition"
        if not request.gpus.count and partition.node_types and all(nodes.gpus for nodes in partition.node_types):
            return "its nodes have GPUs, and the job asks for none"
        if request.gpus.count and partition.node_types and not any(nodes.gpus for nodes in partition.node_types):
            return "it has no GPUs"
        if leaves_gpus_idle(request, partition) and not (request.exclusive or leaves_gpus_idle(request, home)):
            return "it gives whole nodes, whose other GPUs would stay idle"
        limit, at_home = (each.default_time or each.max_time or UNLIMITED for each in (partition, home))
        if request.time is None and limit < at_home and limit <= _SHORT_SECONDS:
            return f"the job has no `time`, and would get only {short_time(limit)} there"
        return None

    def _unchecked(self, job: Job) -> str | None:
        def has_known_cards(job: Job) -> bool:
            return all(gpu.is_known for gpu in cards_of(job)) and bool(cards_of(job))

        has_needs = job.build is not None or needed_precision(job.recipe, job.command) == "bf16"
        if has_needs and has_known_cards(self.usual) and not has_known_cards(job):
            return "its GPUs are of no known model, so the torch build and the precision cannot be checked"
        return None

    def _other_cards(self, name: str, covered: list[Gpu]) -> Iterator[Fields]:
        wanted, cluster = self.usual.request.gpus, self.inputs.cluster
        chooser = GpuChooser(wanted, cluster)
        pools = [pool for nodes in cluster.partitions.get(name, Partition()).node_types for pool in nodes.gpus]
        kinds = {pool.slurm_name or pool.type: chooser.gpu_of(pool) for pool in pools if chooser.is_wanted(pool)}
        for kind, gpu in kinds.items() if wanted.count and len(kinds) > 1 else ():
            fields = {"gpus": replace(wanted, type=(kind,))}
            if kind and gpu not in covered and self._may_change(fields):
                yield fields


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _largest(plan: Plan) -> Job:
    return max(plan.jobs, key=lambda job: (job.request.nodes * (job.request.gpus.count or 1), job.request.time or 0))


def _problems(plan: Plan) -> list[Finding]:
    findings = check_plan(plan, os.environ, see_files=False)
    return sorted((each for each in findings if each.severity != "note"), key=lambda each: each.severity)
