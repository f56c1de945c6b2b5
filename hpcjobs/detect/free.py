"""The GPUs that the user could have now, in seven Slurm calls at most."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Place, note, refusal, warning
from hpcjobs.detect.accounts import Accounting
from hpcjobs.detect.facts import Facts, Record, User
from hpcjobs.detect.occupancy import Node, read_nodes, reserved_nodes
from hpcjobs.detect.partitions import gives_whole_nodes, open_partitions, purposes_of, state_of
from hpcjobs.detect.pools import Pool
from hpcjobs.detect.slurm_output import read_scontrol
from hpcjobs.detect.sources import ask_access, current_user
from hpcjobs.detect.waiting import Demand, count_rivals, demands_by_partition
from hpcjobs.slurm.client import SlurmError, call


class FreeGpus(NamedTuple):
    """The GPUs of one kind in one partition."""

    partition: str
    gpu: str | None  # As a recipe's `gpus` names it. None where nothing does.
    free: int
    total: int
    waiting: int | None  # Jobs that could take one. None where that is not known.
    card: str | None
    most_on_a_node: int  # Of the free ones.
    note: str | None


class Free(NamedTuple):
    gpus: list[FreeGpus]
    findings: list[Finding]


@dataclass
class _Tally:
    pool: Pool
    free: int = 0
    total: int = 0
    most: int = 0
    features: set[str] = field(default_factory=set)


def free_gpus() -> Free:
    user = current_user()
    facts = Facts(Place("free"), user)
    for entity in ("config", "partition"):
        read_scontrol(_show(entity, facts).split("\n"), f"scontrol show {entity}", facts)
    output, reserved = _show("node", facts, "--details", "--oneliner"), set[str]()
    with contextlib.suppress(SlurmError):  # The nodes' states tell nearly as much.
        reserved = reserved_nodes(call("scontrol", "--oneliner", "show", "reservation").stdout)
    nodes = list(read_nodes(output, user, reserved))
    if not (nodes and facts.partitions):
        message = f"Slurm lists no {'node' if facts.partitions else 'partition'} for you"
        raise refusal("no-partitions", facts.place, message, "ask the site whether you may use this cluster")
    partitions = open_partitions(facts)
    findings = [each for each in facts.notes if each.severity != "note"]
    accounting = _accounting(user, facts, findings)
    rows = _rows(partitions, nodes, facts, accounting, _demands(user, facts, findings))
    return Free(list(rows), findings)


def _show(entity: str, facts: Facts, *options: str) -> str:
    try:
        return call("scontrol", "--all", *options, "show", entity).stdout
    except SlurmError as problem:
        place = Place(f"scontrol show {entity}")
        if f"{entity}s" in facts.setting("PrivateData").words("PrivateData"):
            message = f"the site does not show its {entity}s (PrivateData={entity}s), so free GPUs cannot be counted"
            fix = "`hpcjobs submit RECIPE --soonest --dry-run` shows where a job would start"
            raise refusal("private-data", place, message, fix) from None
        fix = "run this on a login node, or try again when the controller answers"
        raise refusal("slurm-unreachable", place, problem.last_line, fix) from None


def _accounting(user: User, facts: Facts, findings: list[Finding]) -> Accounting:
    try:
        if facts.enforced:
            ask_access(user, facts)
    except SlurmError as problem:
        message = f"{problem.last_line}; so partitions that your accounts may not use are listed too"
        findings.append(warning("no-accounting", Place("sacctmgr"), message, "try again later"))
    accounting = Accounting(facts, {})
    if facts.associations and not accounting.associations:
        message = f"Slurm lists no account for {user.name}, and accepts no job without one"
        findings.append(warning("no-accounting", Place("sacctmgr"), message, "ask the site for an account"))
    return accounting


def _demands(user: User, facts: Facts, findings: list[Finding]) -> dict[str, Counter[Demand]] | None:
    if "jobs" in facts.setting("PrivateData").words("PrivateData") and user.name != "root":
        message = "the site does not show other users' jobs (PrivateData=jobs), so it is not known how many wait"
        findings.append(note("private-data", Place("squeue"), message, ""))
        return None
    try:
        return demands_by_partition()
    except SlurmError as problem:
        message = f"{problem.last_line}; so it is not known how many jobs wait"
        findings.append(warning("slurm-unreachable", Place("squeue"), message, "try again later"))
        return None


def _rows(
    partitions: dict[str, Record],
    nodes: list[Node],
    facts: Facts,
    accounting: Accounting,
    demands: dict[str, Counter[Demand]] | None,
) -> Iterator[FreeGpus]:
    whole = {name for name, record in partitions.items() if gives_whole_nodes(record, facts)}
    tallies, purposes = _tallies(nodes, whole), purposes_of(partitions, facts)
    every_account = {each.account for each in accounting.associations}
    for name, record in partitions.items():
        closed = None if state_of(record) == "up" else f"its state is {state_of(record)}"
        closed = closed or ("it needs a reservation" if record.is_on("ReqResv") else None)
        for gpu, tally in sorted(tallies.get(name, {}).items()):
            slurm_type, card = tally.pool.slurm_name, tally.pool.gpu
            accounts = accounting.accounts_with_gpus(name, record, slurm_type)
            if every_account and not accounts:
                continue
            needs = f"account {' or '.join(accounts)}" if len(accounts) < len(every_account) else None
            waiting = count_rivals((demands or {}).get(name, Counter()), slurm_type, tally.features, name in whole)
            yield FreeGpus(
                partition=name,
                gpu=gpu or None,
                free=0 if closed else tally.free,
                total=tally.total,
                waiting=None if demands is None else waiting,
                card=card.title if card.is_known else None,
                most_on_a_node=0 if closed else tally.most,
                note="; ".join(filter(None, (closed, purposes[name], needs))) or None,
            )


def _tallies(nodes: list[Node], whole: set[str]) -> dict[str, dict[str, _Tally]]:
    """By partition and GPU. A partition that gives `whole` nodes has nothing on one that another partition uses."""
    tallies: dict[str, dict[str, _Tally]] = {}
    alike: dict[tuple[tuple[str, ...], tuple[tuple[Pool, int], ...], bool], list[str]] = {}
    for node in nodes:
        alike.setdefault((node.partitions, node.gpus, node.is_empty), []).append(node.features)
    for (partitions, gpus, is_empty), features in alike.items():
        for pool, unused in gpus:
            for name in partitions:
                kinds, gpu = tallies.setdefault(name, {}), pool.slurm_name or pool.type
                tally = kinds.get(gpu) or kinds.setdefault(gpu, _Tally(pool))
                free = unused if is_empty or name not in whole else 0
                tally.free += len(features) * free
                tally.total += len(features) * pool.number
                tally.most = max(tally.most, free)
                tally.features.update(features)
    return tallies
