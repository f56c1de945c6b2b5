"""A draft cluster profile, from the live cluster or from files that describe one."""

import re
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.findings import Finding, Refusal, note, refusal
from hpcjobs.core.units import slurm_memory
from hpcjobs.detect.accounts import Accounting
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.detect.members import Members, members_by_partition
from hpcjobs.detect.nodes import Hardware
from hpcjobs.detect.partitions import default_partition, gpu_total, only_when_named, open_partitions, partition_keys
from hpcjobs.detect.pools import Pool
from hpcjobs.detect.sources import ask_slurm, read_saved
from hpcjobs.spec.cluster import read_cluster
from hpcjobs.spec.readers import Reading
from hpcjobs.spec.tree import Mapping
from hpcjobs.spec.yaml import OneLine, read_mapping, to_yaml

_HEADING = """\
# A draft from `hpcjobs cluster detect`. Slurm does not show a site's submit filters, so
# compare it with the site's documentation: required or forbidden options are not in it.
"""

# Names that `NAME:COUNT` cannot be mistaken in.
_FITS_SHORTHAND = re.compile(r"(?!(gpu|none|false)$)([a-z]|[0-9]{3}|[0-9]g)", re.IGNORECASE)


class Detected(NamedTuple):
    text: str
    notes: list[Finding]
    name: str
    tree: Mapping


def detect_live() -> Detected:
    return draft_profile(ask_slurm())


def detect_from(paths: list[Path]) -> Detected:
    return draft_profile(read_saved(paths))


def draft_profile(facts: Facts) -> Detected:
    members = members_by_partition(facts)
    partitions = open_partitions(facts)
    pools = {name: [pool for nodes in members[name].types for pool in nodes.gpus] for name in partitions}
    every_pool = [pool for each in pools.values() for pool in each]
    accounting = Accounting(facts, {pool.slurm_name.lower(): pool.slurm_name for pool in every_pool})
    keys = _cluster_keys(facts, members, every_pool) | accounting.keys(partitions)
    text = _HEADING + to_yaml(
        {key: value for key, value in keys.items() if value not in (None, "", {}) and value is not False}
    )
    text += "partitions:\n" + textwrap.indent("".join(_partitions(partitions, members, facts, accounting)), "  ")
    tree = _read_back(text, facts)
    notes = dict.fromkeys([*facts.notes, *_unknown_gpus(pools, facts), *_submit_filters(facts)])
    return Detected(text, list(notes), str(keys.get("name") or "cluster"), tree)


def _cluster_keys(facts: Facts, members: dict[str, Members], pools: list[Pool]) -> dict[str, Any]:
    scheduler = facts.setting("SchedulerParameters").nested("SchedulerParameters")
    return {
        "name": facts.cluster_name,
        "slurm_version": facts.slurm_version,
        "gpu_request": "gres",
        "forbid": ["mem", "mem-per-cpu", "mem-per-gpu"] if _has_no_memory(facts, members) else None,
        "all_partitions_must_fit": facts.setting("EnforcePartLimits").words("EnforcePartLimits") == ["all"],
        "max_array_size": facts.setting("MaxArraySize").number("MaxArraySize"),
        "max_array_tasks": scheduler.number("max_array_tasks") or None,
        "gpus": {pool.type: OneLine(capability=pool.capability) for pool in pools if pool.capability},
    }


def _has_no_memory(facts: Facts, members: dict[str, Members]) -> bool:
    """Whether the controller itself says that no node has more than the 1 MB that it assumes."""
    is_whole = all(record.is_reported and members[name].is_complete for name, record in facts.partitions.items())
    return is_whole and {(node.is_reported, node.memory("RealMemory")) for node in facts.nodes.values()} == {(True, 1)}


def _partitions(
    partitions: dict[str, Record], members: dict[str, Members], facts: Facts, accounting: Accounting
) -> Iterator[str]:
    default = default_partition(facts)
    unoffered = only_when_named(partitions, members, facts, accounting)
    counts_gpus = any(map(gpu_total, partitions.values()))
    for name, record in partitions.items():
        own = members[name]
        keys = {"default": name == default or None, **partition_keys(record, own, facts, accounting)}
        keys = {key: value for key, value in keys.items() if value is not None}
        lines = [f"auto: false  # {unoffered[name]}"] if name in unoffered else []
        lines += to_yaml(keys).splitlines() if keys else []
        nodes = _node_lines(own)
        if own.size and not nodes and counts_gpus and record.text("TRES") and "gres/gpu" not in record.text("TRES"):
            nodes = [f"- {{count: {own.size}}}  # no GPUs"]
        lines += ["node_types:", *(f"  {line}" for line in nodes)] if nodes else []
        heading = to_yaml({name: {}})
        yield heading.removesuffix(" {}\n") + "".join(f"\n  {line}" for line in lines) + "\n" if lines else heading


def _read_back(text: str, facts: Facts) -> Mapping:
    """Names pass through from the input unchecked, and a profile has a size limit."""
    problems: list[Finding] = []
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        file.write(text.encode(errors="replace"))
        file.flush()
        try:
            tree = read_mapping(Path(file.name), problems)
            read_cluster(tree, Reading("", problems, {}))
        except Refusal as refused:
            problems += refused.findings
    if problems:
        message = f"the input gives a profile that cannot be loaded: {problems[0].message}"
        raise refusal(
            "bad-value", facts.place, message, "correct the input, or give `--from` only the part that you use"
        )
    return tree


def _unknown_gpus(pools: dict[str, list[Pool]], facts: Facts) -> Iterator[Finding]:
    places: dict[str, list[str]] = {}
    for partition, each in pools.items():
        for pool in filter(lambda pool: pool.is_unknown, each):
            places.setdefault(_pool_name(pool), []).append(partition)
    for name, partitions in places.items():
        message = f"the model of the {name} GPUs in {some_of(partitions)} is unknown: jobs can use them, unchecked"
        fix = "name the model on that line, as in `gpus: a100:4`, with Slurm's type (or null) as `slurm_name`"
        yield note("unknown-gpu", facts.place, message, fix)


def _submit_filters(facts: Facts) -> Iterator[Finding]:
    for key in ("JobSubmitPlugins", "CliFilterPlugins"):
        if plugins := facts.setting(key).text(key):
            message = f"the site filters jobs ({key}={plugins}), and may refuse or change what this profile allows"
            yield note("submit-filter", facts.setting(key).place, message, "try a recipe with `hpcjobs check --live`")


def _node_lines(members: Members) -> list[str]:
    lines = []
    for hardware, count in sorted(members.types.items(), key=lambda item: -item[1]):
        # Where nodes are missing from the input, there may be more of this kind.
        line = to_yaml(_node_type(hardware, count if members.is_complete else None)).strip()
        unknown = [_pool_name(pool) for pool in hardware.gpus if pool.is_unknown]
        lines.append(f"- {line}  # unknown GPU: {', '.join(unknown)}" if unknown else f"- {line}")
    return lines


def _pool_name(pool: Pool) -> str:
    return pool.type or ascii(pool.slurm_name).strip("'") or "untyped"


def _node_type(hardware: Hardware, count: int | None) -> OneLine:
    keys = {
        "count": count,
        "cpus": hardware.cpus,
        "threads_per_core": hardware.threads_per_core if hardware.threads_per_core > 1 else None,
        "memory": hardware.memory and slurm_memory(hardware.memory),
    }
    features = {} if hardware.features is None else {"features": list(hardware.features)}
    gpus = _gpus(hardware.gpus) | ({"gpu_memory_gres": hardware.gpu_memory_gres} if hardware.gpu_memory_gres else {})
    return OneLine({key: value for key, value in keys.items() if value} | gpus | features)


def _gpus(pools: tuple[Pool, ...]) -> dict[str, Any]:
    if len(pools) == 1:
        return {"gpus": _pool(pools[0], {}), **_slurm_name(pools[0])}
    return {"gpus": [_pool(pool, _slurm_name(pool)) for pool in pools]} if pools else {}


def _slurm_name(pool: Pool) -> dict[str, str | None]:
    return {} if pool.slurm_name and pool.slurm_name == pool.type else {"slurm_name": pool.slurm_name or None}


def _pool(pool: Pool, slurm_name: dict[str, str | None]) -> object:
    if not pool.memory and not slurm_name and (not pool.type or _FITS_SHORTHAND.match(pool.type)):
        return f"{pool.type}:{pool.number}" if pool.type else pool.number
    keys = {"type": pool.type, "count": pool.number, "memory": pool.memory and slurm_memory(pool.memory)}
    return OneLine({key: value for key, value in keys.items() if value} | slurm_name)
