"""Reasons not to move a job, although no rule forbids the move."""

import re

from hpcjobs.checks.gpu import unknown_build
from hpcjobs.core.units import UNLIMITED, short_time
from hpcjobs.hardware.builds import build_that_works
from hpcjobs.hardware.catalogue import Gpu
from hpcjobs.planning.gpus import needed_precision
from hpcjobs.planning.job import Job
from hpcjobs.planning.partition import is_offered, is_selected, leaves_gpus_idle
from hpcjobs.planning.request import Request
from hpcjobs.runtime.precision import Card
from hpcjobs.spec.cluster import Partition

SHORT_SECONDS = 2 * 3600  # A partition that allows no more is meant for tests.

_SIGN_OF_TORCH = re.compile(r"torch|\.py\b|\bactivate\b|workloads\.(cifar|netbench)")


def cards_of(job: Job) -> list[Gpu]:
    return list(dict.fromkeys(each.gpu for each in job.choice.chosen.ask.candidates))


def request_of(job: Job) -> Request:
    return job.pack.request if job.pack else job.request


def of_partition(job: Job, name: str) -> str | None:
    """`job` is in its usual placement."""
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
    if request.time is None and limit < at_home and limit <= SHORT_SECONDS:
        return f"the job has no `time`, and would get only {short_time(limit)} there"
    return None


def of_cards(job: Job, usual: Job) -> str | None:
    """Those that the rules could not check must be as safe as the usual ones."""
    is_known, was_known = ({gpu.is_known for gpu in cards_of(each)} == {True} for each in (job, usual))
    if was_known and not is_known and (job.build or needed_precision(job.recipe, job.command) == "bf16"):
        return "its GPUs are of no known model, so the torch build and the precision cannot be checked"
    if was_known and _has_an_unknown_torch(job):
        trusted = [gpu.card for gpu in cards_of(usual)]
        if doubtful := [gpu.title for gpu in cards_of(job) if not any(_is_as_safe(gpu.card, each) for each in trusted)]:
            return f"the torch build is not known, and not all can use the {doubtful[0]}; name it with `torch`"
    return None


def may_lack_kernels(job: Job) -> bool:
    """The job's torch is not known, and the newest build has dropped one of its cards."""
    capabilities = [gpu.card.capability for gpu in cards_of(job) if gpu.card.capability]
    return _has_an_unknown_torch(job) and build_that_works(capabilities, None) != build_that_works([], None)


def _has_an_unknown_torch(job: Job) -> bool:
    shell = " ".join((job.recipe.setup, job.command.shell, *job.command.words))
    return job.build is None and (any(unknown_build(job)) or _SIGN_OF_TORCH.search(shell) is not None)


def _is_as_safe(card: Card, trusted: Card) -> bool:
    """Of the same maker, and not so much older that torch has dropped it sooner."""
    if not (card.capability and trusted.capability):
        return bool(card.gfx and trusted.gfx)
    newest, of_trusted = (build_that_works([each], None) for each in (card.capability, trusted.capability))
    return card.capability >= trusted.capability or newest == of_trusted
