"""The placements that a step could have, and one reason for each that is turned down. Slurm is not asked here."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.suggest import Fields, changes_of, with_fields
from hpcjobs.core.findings import Changes, Finding, Refusal
from hpcjobs.core.units import UNLIMITED
from hpcjobs.detect.partitions import purpose_by_name
from hpcjobs.hardware.catalogue import Gpu
from hpcjobs.lifecycle import drawbacks
from hpcjobs.lifecycle.drawbacks import SHORT_SECONDS, cards_of, request_of
from hpcjobs.planning.access import Access
from hpcjobs.planning.gpus import GpuChooser
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan, make_plan
from hpcjobs.planning.request import Request
from hpcjobs.render.script import render_script
from hpcjobs.spec.cluster import Partition
from hpcjobs.spec.layers import override
from hpcjobs.spec.steps import Step
from hpcjobs.spec.tree import merge

_CARD_RULES = frozenset({"precision-unsupported", "torch-no-kernels", "driver-too-old", "mig-slices"})
_ACCESS_KEYS = ("account", "qos")
_PARTITION_LINE = re.compile(r"(?m)^#SBATCH --partition=.*")


class Option(NamedTuple):
    partition: str
    fields: Fields  # What the step's recipe must say for it.
    cards: Sequence[Gpu] = ()  # That it may get.
    job: Job | None = None  # The step's largest, if it passes.
    script: str = ""  # That job's.
    reason: str | None = None  # Why it is turned down.

    @property
    def access(self) -> Fields:
        """The account or QOS that it needs. They decide who pays, so only the user may choose them."""
        return {key: value for key, value in self.fields.items() if key in _ACCESS_KEYS}


def with_partition(script: str, partition: str) -> str:
    return _PARTITION_LINE.sub(lambda _: f"#SBATCH --partition={partition}", script, count=1)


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
            reasons = (drawbacks.of_partition(job, name) for job in self._plan.jobs)
            if name not in self.named and (reason := _first(reasons)):
                yield Option(name, {"partition": name}, reason=reason)
                continue
            access = self._other_access(name)
            whole = self.judged(name, access)
            kinds = self._other_cards(name, whole.cards if whole.job else ())
            narrower = [self.judged(name, access | fields) for fields in kinds]
            if whole.job or not any(each.job for each in narrower):
                yield whole
                narrower = [each for each in narrower if each.job]
            yield from narrower

    def judged(self, partition: str, fields: Fields) -> Option:
        fields = fields if [partition] == self.named else {**fields, "partition": partition}
        try:
            plan = self._planned(self._changed_step(fields))
        except Refusal as refused:
            return Option(partition, fields, reason=refused.findings[0].message)
        if reason := _first(each.reason for job in plan.jobs for each in job.choice.chosen.violations):
            return Option(partition, fields, reason=reason)
        # What a plain submit would warn of too is not this placement's fault.
        accepted = {each.rule for each in self._findings if not self._is_about_a_card(each)}
        faults = (each.message for each in _problems(plan) if each.severity == "error" or each.rule not in accepted)
        job = _largest(plan)
        if reason := _first(faults) or drawbacks.of_cards(job, self.usual):
            return Option(partition, fields, cards_of(job), reason=reason)
        return Option(partition, fields, cards_of(job), job, render_script(job))

    def preference(self, option: Option) -> tuple[object, ...]:
        """Among those that start equally soon: the usual account, an ordinary partition, the usual one, new cards."""
        partition = self.inputs.cluster.partitions.get(option.partition, Partition())
        is_special = bool(purpose_by_name(option.partition)) or (partition.max_time or UNLIMITED) <= SHORT_SECONDS
        is_usual = option.partition in self.homes and not (option.job and drawbacks.may_lack_kernels(option.job))
        is_slice = any(gpu.mig for gpu in option.cards)
        major, minor = min((gpu.card.capability or (0, 0) for gpu in option.cards), default=(0, 0))
        return bool(option.access), is_special, not is_usual, is_slice, -major, -minor

    def changes(self, fields: Fields) -> Changes:
        prefix = f"steps.{self.step.name}." if self.step.name else ""
        return Changes({prefix + key: value for key, value in changes_of(self.usual, fields).items()})

    def as_options(self, fields: Fields) -> str:
        return " ".join(f"--set {shlex.quote(each)}" for each in self._assignments(fields))

    def _assignments(self, fields: Fields) -> list[str]:
        changes = self.changes(fields).items()
        return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in changes]

    def moved(self, inputs: Inputs, fields: Fields) -> Inputs:
        """As if the changes had been given with `--set`."""
        tree = inputs.loaded.tree
        for assignment in self._assignments(fields):
            tree = merge(tree, override(assignment, tree, []))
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

    def _other_access(self, name: str) -> Fields:
        """An account or a QOS that opens the partition, where the recipe leaves them to defaults that do not."""
        request, cluster, found = self.usual.request, self.inputs.cluster, Fields()
        for key in _ACCESS_KEYS if name in cluster.partitions else ():
            violations = Access(replace(request, **found), name, cluster).violations()
            fix = next((fix for each in violations for fix in each.fixes if key in fix), None)
            if fix and not getattr(request, key) and self._may_change(fix):
                found |= fix
        return found

    def _other_cards(self, name: str, covered: Sequence[Gpu]) -> Iterator[Fields]:
        wanted, cluster = self.usual.request.gpus, self.inputs.cluster
        chooser = GpuChooser(wanted, cluster)
        pools = [pool for nodes in cluster.partitions.get(name, Partition()).node_types for pool in nodes.gpus]
        kinds = {pool.slurm_name or pool.type: chooser.gpu_of(pool) for pool in pools if chooser.is_wanted(pool)}
        for kind, gpu in kinds.items() if wanted.count and len(kinds) > 1 else ():
            fields = {"gpus": replace(wanted, type=(kind,))}
            if kind and gpu not in covered and self._may_change(fields):
                yield fields


def _first(reasons: Iterable[str | None]) -> str | None:
    return next(filter(None, reasons), None)


def _largest(plan: Plan) -> Job:
    def size(request: Request) -> tuple[int, int]:
        return request.nodes * (request.gpus.count or 1), request.time or 0

    return max(plan.jobs, key=lambda job: size(request_of(job)))


def _problems(plan: Plan) -> list[Finding]:
    findings = check_plan(plan, os.environ, see_files=False)
    return sorted((each for each in findings if each.severity != "note"), key=lambda each: each.severity)
