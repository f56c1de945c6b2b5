"""Fixes as changes to the recipe: finding the nearest request that fits, and wording it for a recipe or a script."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hpcjobs.core.findings import Changes, Refusal
from hpcjobs.core.units import parse_time, short_time, slurm_memory, slurm_time
from hpcjobs.planning.gpus import GpuChooser
from hpcjobs.planning.job import Job, plan_job
from hpcjobs.planning.partition import is_offered
from hpcjobs.spec.recipe import Gpus, Recipe
from hpcjobs.spec.tree import Null

Fields = dict[str, Any]  # New values for the fields of a Recipe, as the planner has them.

_MOST_CHANGES = 5
_MOST_TRIES_PER_PARTITION = 24
_MOST_PARTITIONS = 12
# Changing these leaves the job itself as it is.
_CHEAP_KEYS = ("account", "qos", "partition")
# The sbatch options that stand for each key, the usual one first. Under `sbatch`, each overrides the key.
OPTIONS_OF_KEY = {
    **{key: (key,) for key in (*_CHEAP_KEYS, "constraint", "exclusive", "nodes", "output", "time")},
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "mail": ("mail-user", "mail-type"),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "name": ("job-name",),
    "processes": ("ntasks-per-node", "ntasks"),
}


class Wording(NamedTuple):
    """Keys and changes in the terms of the file that the user wrote: a recipe, or an sbatch script."""

    is_script: bool = False
    tasks: int = 1  # On each node.
    has_torchrun: bool = False

    def either(self, recipe: str, script: str) -> str:
        return script if self.is_script else recipe

    def key(self, key: str) -> str:
        option = self._option(key)
        return f"`--{option}`" if option else f"`{key}`"

    def setting(self, key: str, value: object) -> str:
        """`time: 2h`, or `#SBATCH --time=02:00:00`."""
        if value is None:
            return f"no {self.key(key)}"
        option = self._option(key)
        if option is None or isinstance(value, dict):
            return f"`{key}: {_as_yaml(value)}`"
        if option == "nproc_per_node":
            return f"`torchrun --{option}={value}`"
        return f"`#SBATCH --{option}={self._for_sbatch(key, str(value))}`"

    def changes(self, changes: Mapping[str, object]) -> str:
        return " and ".join(self.setting(key, value) for key, value in changes.items())

    def _option(self, key: str) -> str | None:
        if not self.is_script:
            return None
        if key == "processes" and self.has_torchrun:
            return "nproc_per_node"
        if key.startswith("sbatch."):
            return key.removeprefix("sbatch.")
        return OPTIONS_OF_KEY[key][0] if key in OPTIONS_OF_KEY else None

    def _for_sbatch(self, key: str, value: str) -> str:
        if key == "time":
            return slurm_time(parse_time(value) or 0)
        if key == "cpus":
            return str(max(int(value) // self.tasks, 1))
        if key == "gpus":
            return f"gpu:{value}" if value.rpartition(":")[2].isdecimal() else f"gpu:{value}:1"
        return value


def _as_yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(each)}" for key, each in value.items() if each is not None) + "}"
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)


def changes_of(job: Job, fields: Fields) -> Changes:
    """The keys to write for these values. Where an option under `sbatch` overrides a key, that option changes."""
    changes = Changes()
    for key, value in fields.items():
        options = _overriding(job, key)
        if len(options) == 1 and (text := _as_option(job, options[0], value, fields)):
            changes[f"sbatch.{options[0]}"] = text
        else:
            changes.update(dict.fromkeys(f"sbatch.{option}" for option in options))
            if value is not None or not options or key in job.recipe.origins.nodes:
                changes[key] = as_value(key, value)
    return changes


def _overriding(job: Job, key: str) -> list[str]:
    origins = job.recipe.origins
    options = [option for option in OPTIONS_OF_KEY.get(key, ()) if origins.has(f"sbatch.{option}")]
    if key == "processes" and job.launch.launcher == "torchrun":  # They count torchrun, not its workers.
        return []
    return [option for option in options if option != "gres" or _gres_entries(job, of_gpus=True)]


def _gres_entries(job: Job, of_gpus: bool) -> list[str]:
    entries = ",".join(job.recipe.sbatch.get("gres", ())).split(",")
    return [entry for entry in entries if (entry.removeprefix("gres/").partition(":")[0] == "gpu") == of_gpus]


def _as_option(job: Job, option: str, value: Any, fields: Fields) -> str | None:
    """None where this option cannot say it."""
    nodes = fields.get("nodes", job.request.nodes)
    if value is None or option in ("cpus-per-gpu", "gpus-per-task", "gpus-per-socket", "mem-per-cpu", "mem-per-gpu"):
        return None
    if isinstance(value, Gpus):
        gpus = ":".join((*value.type[:1], str(value.count * nodes if option == "gpus" else value.count)))
        return ",".join((f"gpu:{gpus}", *_gres_entries(job, of_gpus=False))) if option == "gres" else gpus
    if option == "cpus-per-task":
        return str(max(value // fields.get("processes", job.request.tasks), 1))
    return str(value * nodes if option == "ntasks" else as_value("memory" if option == "mem" else option, value))


def as_value(key: str, value: Any) -> object:
    """The value of a field as a recipe writes it."""
    if value is None:
        return None
    if not isinstance(value, Gpus):
        return short_time(value) if key == "time" else slurm_memory(value) if key == "memory" else value
    if len(value.type) > 1 or value.min_memory:  # Maps merge, so what is not wanted is named, as null.
        memory = as_value("memory", value.min_memory)
        return {"count": value.count, "type": list(value.type) or None, "min_memory": memory}
    if value.type and value.count == 1 and value.type[0][0].isalpha():
        return value.type[0]
    return f"{value.type[0]}:{value.count}" if value.type else value.count


def with_fields(recipe: Recipe, job: Job, fields: Fields) -> Recipe:
    """The job's recipe with these values, whether or not its `sbatch` options have been folded into keys."""
    sbatch, origins = dict(recipe.sbatch), recipe.origins
    for key, value in changes_of(job, fields).items():
        if key.startswith("sbatch."):
            sbatch[key.removeprefix("sbatch.")] = () if value is None else (str(value),)
    sbatch = {option: values for option, values in sbatch.items() if values}
    if "nodes" in fields:  # Once it is written, Slurm no longer chooses the number.
        origins = origins._replace(nodes={"nodes": Null(origins.file), **origins.nodes})
    return replace(recipe, **fields, sbatch=sbatch, origins=origins)


def replanned(job: Job, fields: Fields) -> Job | None:
    try:
        return plan_job(with_fields(job.recipe, job, fields), job.cluster, job.build)
    except Refusal:
        return None


def fields_that_fit(job: Job, partition: str, start: Fields | None = None) -> Fields | None:
    """Follow each violation's fixes, fewest changes first, until the job fits this partition."""
    queue: list[Fields] = [start or {}]
    for fields in queue:
        other = replanned(job, {**fields, "partition": partition})
        violations = other.choice.chosen.violations if other else ()
        if other and not violations:
            return {**fields, **_way_to(job, other, partition)}
        if violations and len(fields) < _MOST_CHANGES and len(queue) < _MOST_TRIES_PER_PARTITION:
            queue += [merged for fix in violations[0].fixes if (merged := {**fields, **fix}) not in queue]
    return None


def _way_to(job: Job, other: Job, name: str) -> Fields:
    is_chosen_unasked = not (job.request.partition or job.choice.is_named) and is_offered(
        job.cluster.partitions[name], other.request
    )
    return {} if is_chosen_unasked or job.request.partition == name else {"partition": name}


class Alternative(NamedTuple):
    """A request that fits, as changes to the recipe."""

    changes: Changes
    partition: str

    def worded(self, wording: Wording) -> str:
        is_named = self.changes.keys() & {"partition", "sbatch.partition"}
        return wording.changes(self.changes) + ("" if is_named else f" (partition {self.partition})")


def nearest_requests(job: Job) -> Iterator[Alternative]:
    """The best change within the partition that the recipe names, then the best one anywhere."""
    found = []
    others = [placement.partition for placement in sorted(job.choice.tried, key=lambda each: len(each.violations))]
    for name in list(dict.fromkeys(filter(None, [*others, *job.cluster.partitions])))[:_MOST_PARTITIONS]:
        if (fields := fields_that_fit(job, name)) is not None:
            found.append((name, fields))
    found.sort(key=lambda each: (_distance(job, each[1]), not job.cluster.partitions[each[0]].auto))
    staying = [each for each in found if "partition" not in each[1]][:1]
    for name, fields in staying + [each for each in found[:1] if each not in staying]:
        if fields:
            yield Alternative(changes_of(job, fields), name)


def _distance(job: Job, fields: Fields) -> float:
    def step(key: str, new: Any) -> float:
        old = getattr(job.recipe, key)
        if isinstance(new, Gpus) and new.type != old.type:
            return 3 + GpuChooser(job.request.gpus, job.cluster).distance_to("".join(new.type[:1]))
        if isinstance(new, Gpus):
            old, new = (old.count, new.count) if new.count != old.count else (old.min_memory, new.min_memory)
        if isinstance(old, int) and isinstance(new, int):
            return 1 + abs(old - new) / max(old, new, 1)
        return 0.5 if key in _CHEAP_KEYS else 3

    return sum(step(key, value) for key, value in fields.items())
