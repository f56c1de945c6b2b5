"""The placements that a step could have, and one reason for each that is turned down. Slurm is not asked here."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from hpcjobs.checks.gpu import unknown_build
from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.suggest import Fields, changes_of, with_fields
from hpcjobs.core.findings import Changes, Finding, Refusal
from hpcjobs.core.units import UNLIMITED, short_time
from hpcjobs.detect.partitions import purpose_by_name
from hpcjobs.hardware.builds import build_that_works
from hpcjobs.hardware.catalogue import Gpu
from hpcjobs.planning.gpus import GpuChooser, needed_precision
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.job import Job
from hpcjobs.planning.partition import is_offered, is_selected, leaves_gpus_idle
from hpcjobs.planning.plan import Plan, make_plan
from hpcjobs.planning.request import Request
from hpcjobs.render.script import render_script
from hpcjobs.runtime.precision import Card
from hpcjobs.spec.cluster import Partition
from hpcjobs.spec.layers import override
from hpcjobs.spec.steps import Step
from hpcjobs.spec.tree import merge

_CARD_RULES = frozenset({"precision-unsupported", "torch-no-kernels", "driver-too-old", "mig-slices"})
_SHORT_SECONDS = 2 * 3600  # A partition that allows no more is meant for tests.
_PARTITION_LINE = re.compile(r"(?m)^#SBATCH --partition=.*")


class Option(NamedTuple):
    partition: str
    fields: Fields  # What the step's recipe must say for it.
    cards: Sequence[Gpu] = ()  # That it may get.
    job: Job | None = None  # The step's largest, if it passes.
    script: str = ""  # That job's.
    reason: str | None = None  # Why it is turned down.


def cards_of(job: Job) -> list[Gpu]:
    return list(dict.fromkeys(each.gpu for each in job.choice.chosen.ask.candidates))


def request_of(job: Job) -> Request:
    return job.pack.request if job.pack else job.request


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
            if name not in self.named and (reason := _first(_unsuitable(job, name) for job in self._plan.jobs)):
                yield Option(name, {"partition": name}, reason=reason)
                continue
            whole = self.judged(name, {})
            narrower = [
                self.judged(name, fields) for fields in self._other_cards(name, whole.cards if whole.job else ())
            ]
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
        if reason := _first(faults) or _unchecked(job, self.usual):
            return Option(partition, fields, cards_of(job), reason=reason)
        return Option(partition, fields, cards_of(job), job, render_script(job))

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

    def _other_cards(self, name: str, covered: Sequence[Gpu]) -> Iterator[Fields]:
        wanted, cluster = self.usual.request.gpus, self.inputs.cluster
        chooser = GpuChooser(wanted, cluster)
        pools = [pool for nodes in cluster.partitions.get(name, Partition()).node_types for pool in nodes.gpus]
        kinds = {pool.slurm_name or pool.type: chooser.gpu_of(pool) for pool in pools if chooser.is_wanted(pool)}
        for kind, gpu in kinds.items() if wanted.count and len(kinds) > 1 else ():
            fields = {"gpus": replace(wanted, type=(kind,))}
            if kind and gpu not in covered and self._may_change(fields):
                yield fields


def _unsuitable(job: Job, name: str) -> str | None:
    """What no rule forbids, but nobody would want done for them."""
    request, partition = request_of(job), job.cluster.partitions[name]
    home = job.cluster.partitions.get(job.choice.chosen.partition or "", Partition())
    has_gpus = {bool(nodes.gpus) for nodes in partition.node_types}
    if not is_offered(partition, request):
        return "it is used only when it is named"
    if request.gpus.count and has_gpus == {False}:
        return "it has no GPUs"
    if partition is home:
        return None
    if not request.gpus.count and has_gpus == {True}:
        return "its nodes have GPUs, and the job asks for none"
    if is_selected(home, request) and not is_selected(partition, request):
        return f"QOS {request.qos} selects another partition"
    if leaves_gpus_idle(request, partition) and not (request.exclusive or leaves_gpus_idle(request, home)):
        return "it gives whole nodes, whose other GPUs would stay idle"
    limit, at_home = (each.default_time or each.max_time or UNLIMITED for each in (partition, home))
    if request.time is None and limit < at_home and limit <= _SHORT_SECONDS:
        return f"the job has no `time`, and would get only {short_time(limit)} there"
    return None


def _unchecked(job: Job, usual: Job) -> str | None:
    is_known, was_known = ({gpu.is_known for gpu in cards_of(each)} == {True} for each in (job, usual))
    if was_known and not is_known and (job.build or needed_precision(job.recipe, job.command) == "bf16"):
        return "its GPUs are of no known model, so the torch build and the precision cannot be checked"
    if was_known and any(unknown_build(job)):
        trusted = [gpu.card for gpu in cards_of(usual)]
        if doubtful := [gpu.title for gpu in cards_of(job) if not any(_is_as_safe(gpu.card, each) for each in trusted)]:
            return f"the torch build is not known, and not all can use a {doubtful[0]}; name it with `torch`"
    return None


def _is_as_safe(card: Card, trusted: Card) -> bool:
    """Of the same maker, and not so much older that torch has dropped it sooner."""
    if not (card.capability and trusted.capability):
        return bool(card.gfx and trusted.gfx)
    newest, of_trusted = (build_that_works([each], None) for each in (card.capability, trusted.capability))
    return card.capability >= trusted.capability or newest == of_trusted


def _first(reasons: Iterable[str | None]) -> str | None:
    return next(filter(None, reasons), None)


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _largest(plan: Plan) -> Job:
    def size(request: Request) -> tuple[int, int]:
        return request.nodes * (request.gpus.count or 1), request.time or 0

    return max(plan.jobs, key=lambda job: size(request_of(job)))


def _problems(plan: Plan) -> list[Finding]:
    findings = check_plan(plan, os.environ, see_files=False)
    return sorted((each for each in findings if each.severity != "note"), key=lambda each: each.severity)
