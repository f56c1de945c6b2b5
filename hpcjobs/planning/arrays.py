"""Which scripts a step needs, a job array for each set of resources, and what each script waits for."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from hpcjobs.core.findings import refusal
from hpcjobs.core.units import divide_up
from hpcjobs.planning.job import Job
from hpcjobs.slurm.options import Directives
from hpcjobs.slurm.values import throttled
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.steps import Step
from hpcjobs.spec.sweeps import Point

if TYPE_CHECKING:
    from hpcjobs.slurm.packs import PackShape

_USUAL_ARRAY_SIZE = 1001  # Slurm's default, for a cluster that does not tell.
_MOST_VARIANTS = 200  # Slurm refuses a script over 4 MB.


class Script(NamedTuple):
    name: str  # Its file's stem.
    step: str
    after: tuple[str, ...]
    directives: Directives
    jobs: dict[int, Job]  # By variant.
    points: list[Point] | None  # By array index, unless they are packed.
    max_parallel: int | None  # Of Slurm's jobs.

    @property
    def job(self) -> Job:
        """Any of them, for what they have in common."""
        return next(iter(self.jobs.values()))

    @property
    def size(self) -> int:
        return len(self.points or ()) or sum(map(len, self.job.request.array)) or 1

    @property
    def pack(self) -> "PackShape | None":
        return self.job.pack.shape if self.job.pack else None

    @property
    def slurm_jobs(self) -> int:
        return self.pack.jobs(self.size) if self.pack else self.size


def as_array(recipe: Recipe) -> Recipe:
    """A point's recipe as a task of an array, with logs that no other point shares."""
    sbatch = {**recipe.sbatch, "array": ("0",)}
    for option in sbatch.keys() & {"output", "error"}:
        sbatch[option] = (_for_each_task(",".join(sbatch[option])),)
    return replace(recipe, sbatch=sbatch, output=recipe.output and _for_each_task(recipe.output))


def _for_each_task(pattern: str) -> str:
    letters = set(re.findall(r"%\d*(.)", pattern))
    if "j" in letters or {"A", "a"} <= letters or pattern in ("false", "/dev/null"):
        return pattern
    stem, suffix = posixpath.splitext(pattern)
    return f"{stem}-{'_'.join(f'%{letter}' for letter in 'Aa' if letter not in letters)}{suffix}"


def scripts_of(step: Step, jobs: list[Job]) -> list[Script]:
    name, recipe = step.name or "job", step.variants[0]
    if name == "hpcjobs":  # hpcjobs.sh is taken.
        name = "hpcjobs.step"
    if step.points is None:
        directives = dict(jobs[0].directives)
        if recipe.max_parallel and "array" in directives:
            directives["array"] = throttled(str(directives["array"]), recipe.max_parallel)
        return [Script(name, step.name, step.after, directives, {0: jobs[0]}, None, recipe.max_parallel)]
    size = jobs[0].cluster.max_array_size
    if size == 0:
        message = f"cluster {jobs[0].cluster.name} has job arrays switched off"
        raise refusal("array-limit", recipe.origins.place("sweep"), message, "submit each point with `--set`")
    size = size or _USUAL_ARRAY_SIZE
    size = min(size, jobs[0].cluster.max_array_tasks or size)
    groups = points_alike(step.points, jobs)
    arrays = [array for points in groups for array in _split(points, jobs[points[0].variant], size)]
    at_once = max(job.pack.shape.parallel if job.pack else 1 for job in jobs)
    most = recipe.max_parallel and max(recipe.max_parallel // at_once, 1)
    scripts = []
    for index, points in enumerate(arrays):
        own = {point.variant: jobs[point.variant] for point in points}
        job, count = jobs[points[0].variant], len(points)
        unpacked = {**job.directives, "array": f"0-{count - 1}" if count > 1 else "0"}
        directives = job.pack.shape.directives(count) if job.pack else unpacked
        directives["array"] = throttled(str(directives["array"]), most)
        stem = f"{name}.{index + 1:0{len(str(len(arrays)))}}" if len(arrays) > 1 else name
        scripts.append(Script(stem, step.name, step.after, directives, own, points, most))
    return scripts


def points_alike(points: list[Point], jobs: list[Job]) -> list[list[Point]]:
    """Those that can share a script."""
    resources = [(tuple(job.directives.items()), job.template, job.pack and job.pack.kind) for job in jobs]
    kinds = list(map({each: index for index, each in reversed(list(enumerate(resources)))}.get, resources))
    groups: dict[int | None, list[Point]] = {}
    for point in points:
        groups.setdefault(kinds[point.variant], []).append(point)
    return list(groups.values())


def _split(points: list[Point], job: Job, array_size: int) -> Iterator[list[Point]]:
    """Never within a pack. Each packed point reads its script's table of points, so that stays about as short."""
    unit = job.pack.shape.points if job.pack else 1
    size = unit * min(divide_up(_USUAL_ARRAY_SIZE, unit), array_size) if job.pack else array_size
    array: list[Point] = []
    variants: set[int] = set()
    for point in points:
        is_one_too_many = len(variants) >= _MOST_VARIANTS and point.variant not in variants
        if len(array) == size or (is_one_too_many and len(array) % unit == 0):
            yield array
            array, variants = [], set()
        array.append(point)
        variants.add(point.variant)
    yield array


class Submittable(Protocol):
    @property
    def step(self) -> str: ...
    @property
    def after(self) -> Sequence[str]: ...
    @property
    def max_parallel(self) -> int | None: ...


class Dependencies(NamedTuple):
    """Positions in the submission, all of them earlier."""

    needs_success: list[int]
    needs_end: int | None
    throttle: int | None

    def dependency(self, ids: Sequence[str]) -> str:
        """Slurm's spelling, given the job id at each position."""
        conditions = [":".join(["afterok", *(ids[each] for each in self.needs_success)])] if self.needs_success else []
        return ",".join(conditions + ([] if self.needs_end is None else [f"afterany:{ids[self.needs_end]}"]))


def dependencies_of(scripts: Sequence[Submittable], sizes: Sequence[int]) -> list[Dependencies]:
    """Slurm throttles each array alone. To hold several to one `max_parallel`, they take turns in lanes."""
    by_step: dict[str, list[int]] = {}
    for position, script in enumerate(scripts):
        by_step.setdefault(script.step, []).append(position)
    found = {}
    for own in by_step.values():
        first = scripts[own[0]]
        needed = [position for step in first.after for position in by_step.get(step, ())]
        most = first.max_parallel
        is_enough = most is None or most >= sum(sizes[position] for position in own)
        lanes = len(own) if is_enough or not most else min(max(most // max(sizes[each] for each in own), 1), len(own))
        for index, position in enumerate(own):
            throttle = most if is_enough or not most else most // lanes
            found[position] = Dependencies(needed, own[index - lanes] if index >= lanes else None, throttle)
    return [found[position] for position in range(len(scripts))]
