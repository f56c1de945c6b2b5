"""What a new attempt needs in order to do better. The key `cure` in known/*.ini says which causes have one."""

import re
from collections.abc import Sequence
from pathlib import Path

from hpcjobs.core.files import tail_of
from hpcjobs.core.units import divide_up
from hpcjobs.diagnosis.causes import Cause, Role, all_rules
from hpcjobs.diagnosis.evidence import Evidence
from hpcjobs.slurm.values import BadHostList, expand_hosts

_TAIL_BYTES = 1024 * 1024
_FAILED_NODE = re.compile(r"srun: error: Node failure on (\S+)|Task launch for \S+ failed on node ([\w.-]+)")
_FAILED_TASK = re.compile(r"srun: error: ([\w.-]+): tasks? [\d,-]+: (?!Terminated|Killed)")
# What a program raises about its own data or logic, whatever fault the text may quote.
_OWN_ERROR = re.compile(r"(?m)^(?:\d+: |\[\w+\]:? ?)*(?:Value|Key|Index|Type|Assertion|Attribute|Name|Lookup)Error: ")
_OWN_PROCESSES = re.compile(r"-packages/torch/|/multiprocessing/")
_THE_NETWORK = re.compile(r"(?i)nccl|timed out")
_RANK = re.compile(r"\[rank(\d+)\]")


def cure_of(cause: Cause) -> str | None:
    """`memory`, `node` or `restart`; None where the same job would fail again."""
    rule, text = all_rules()[cause.id], cause.evidence
    if _OWN_ERROR.search(text):
        return None
    return rule.cure if not rule.cure_if or any(each.found_in(text, text.lower()) for each in rule.cure_if) else None


def is_in_doubt(root: Evidence, ranks: int) -> bool:
    """Whether something that the log does not show has ended the job."""
    if root.rule.role in (Role.KILL, Role.ENDING):
        return False
    # torch reports a closed connection when the process at its other end has exited, for whatever reason.
    is_left_alone = root.rule.id == "peer-lost" and any(_OWN_PROCESSES.search(each.file) for each in root.frames[-1:])
    return root.was_survived(ranks) or (is_left_alone and not _THE_NETWORK.search(root.message))


def more_memory(mib: int) -> int:
    """Twice as much, in whole GiB."""
    return divide_up(2 * mib, 1024) * 1024


def blamed_nodes(
    logs: Sequence[Path], starts: Sequence[int], cause: Cause, nodes: Sequence[str] = (), ranks: int = 0
) -> list[str]:
    """Where a cause with the cure `node` arose; empty if nothing tells. `nodes` and `ranks` are the job's, if known."""
    if len(nodes) == 1:
        return list(nodes)
    text = "\n".join(end.rpartition("hpcjobs: start ")[2] for end in log_ends(logs, starts))
    if (named := failed_nodes(text)) or cause.id == "node-failure":
        return named
    if (rank := _RANK.search(cause.evidence)) and nodes and int(rank[1]) < ranks:
        return [nodes[int(rank[1]) * len(nodes) // ranks]]
    return _FAILED_TASK.findall(text)[:1]


def failed_nodes(text: str) -> list[str]:
    """Those that srun names as such."""
    try:
        hosts = (host for found in _FAILED_NODE.finditer(text) for host in expand_hosts(found[1] or found[2]))
        return list(dict.fromkeys(hosts))
    except BadHostList:
        return []


def log_ends(logs: Sequence[Path], starts: Sequence[int]) -> list[str]:
    """`starts` has the byte at which the attempt starts in each."""
    return [tail_of(log, start, _TAIL_BYTES) for log, start in zip(logs, starts, strict=False)]
