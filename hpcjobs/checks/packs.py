"""The rules for packs, and finding a `pack` that fits."""

import bisect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from hpcjobs.checks.suggest import Wording, replanned
from hpcjobs.core.findings import Changes, Finding, warning
from hpcjobs.core.units import divide_up
from hpcjobs.planning.access import Access, Limit
from hpcjobs.planning.arrays import Script
from hpcjobs.planning.job import Job
from hpcjobs.planning.packs import pack_for
from hpcjobs.spec.recipe import Pack

_SHARED = r"\$\{?(SLURM_JOB_?ID|SLURM_ARRAY_TASK_ID)\b"


def _packed(job: Job, pack: Pack, count: int) -> Job | None:
    """None if such a pack fits nowhere."""
    other = replanned(job, {"pack": pack_for(pack, count, job.recipe.max_parallel)})
    return other if other and not other.choice.chosen.violations else None


def _last(numbers: range, holds: Callable[[int], object]) -> int:
    """The last of those at the start of the range for which it holds, or else the first of all."""
    return numbers[max(bisect.bisect(numbers, False, key=lambda each: not holds(each)) - 1, 0)]


def _nearest_pack(points: int, slots: int, fits: Callable[[Pack], object]) -> Pack:
    """Other slots if that is enough, since a limit on jobs is the usual reason to pack. Else fewer points."""
    most = _last(range(1, points + 1), lambda each: fits(Pack(each, each)))
    if not fits(Pack(points, most)):
        return Pack(_last(range(most, points + 1), lambda each: fits(Pack(each, most))), most)
    return Pack(points, _last(range(most, min(slots, most) - 1, -1), lambda each: fits(Pack(points, each))))


def _written(pack: Pack, job: Job) -> object:
    """Maps merge, so a number alone would keep the recipe's `parallel`."""
    is_short = pack.parallel == 1 and not job.recipe.origins.has("pack.parallel")
    return pack.points if is_short else {"points": pack.points, "parallel": pack.parallel}


def pack_does_not_fit(job: Job, misfits: Callable[[Job], Iterator[Finding]]) -> Iterator[Finding]:
    """`misfits` gives the findings for a request that does not fit. Those of one point alone come first."""
    alone, asked = replanned(job, {"pack": None}), job.recipe.pack or Pack()
    if alone and alone.choice.chosen.violations:
        yield from misfits(alone)
        return
    points = asked.points or 1
    value = _written(_nearest_pack(points, asked.parallel, lambda each: _packed(job, each, points)), job)
    fix = f"the nearest pack that fits is {Wording().setting('pack', value)}"
    what = f"with {asked.points} points, {asked.parallel} at a time, in one job"
    for each in misfits(job):
        place, changes = job.recipe.origins.place("pack"), Changes(pack=value)
        yield each._replace(place=place, message=f"{what}: {each.message}", fix=fix, changes=changes)


def fix_for_limits(scripts: Iterable[tuple[Script, list[Limit]]]) -> tuple[str, Changes] | None:
    """The smallest pack that keeps the jobs within the limits on queued jobs, which come with each script."""
    groups: dict[tuple[object, ...], tuple[Job, list[Limit]]] = {}
    sizes, unpackable = Counter[tuple[object, ...]](), Counter[Limit]()
    for script, limits in scripts:
        if script.points and limits:
            key = (script.step, *script.job.directives.items(), script.job.pack and script.job.pack.kind)
            groups.setdefault(key, (script.job, limits))
            sizes[key] += script.size
        else:
            unpackable.update(dict.fromkeys(limits, script.slurm_jobs))

    def is_enough(points: int) -> bool:
        queued = unpackable.copy()
        for key, (_, limits) in groups.items():
            queued.update(dict.fromkeys(limits, divide_up(sizes[key], points)))
        return all(count <= limit.value for limit, count in queued.items())

    largest = max(sizes.values(), default=0)
    points = bisect.bisect(range(1, largest + 1), False, key=is_enough) + 1
    changes = Changes()
    for step in dict.fromkeys(job.step for job, _ in groups.values()):
        own = {key: group for key, group in groups.items() if group[0].step == step}
        first = next(iter(own.values()))[0]
        fits = partial(_suits_all, groups=own, sizes=sizes)
        pack = _nearest_pack(points, first.pack.shape.parallel if first.pack else 1, fits)
        if points > largest or pack.points != points or not fits(pack):
            return None
        changes[f"steps.{step}.pack" if step else "pack"] = _written(pack, first)
    has_time = all(job.request.time for job, _ in groups.values())
    fix = f"run several points in each job, with {Wording().changes(changes)}"
    return (fix + ("" if has_time else ", and give the `time` of one point"), changes) if changes else None


def _suits_all(
    pack: Pack, groups: Mapping[tuple[object, ...], tuple[Job, list[Limit]]], sizes: Mapping[tuple[object, ...], int]
) -> bool:
    """A pack may go to another partition than a point, which must then allow as many jobs."""
    for key, (job, limits) in groups.items():
        if not (other := _packed(job, pack, sizes[key])):
            return False
        most = Access(other.request, other.choice.chosen.partition or "", job.cluster).most("max_submitted_jobs")
        if most and most < min(limit.value for limit in limits):
            return False
    return True


def shared_job_id(job: Job) -> Iterator[Finding]:
    """In shell, the job's id counts only in a path, since it is often just printed."""
    recipe = job.recipe
    values = {"args": job.command.words, "env": recipe.env.values(), "workdir": [recipe.workdir or ""]}
    hooks = {"run": job.command.shell} | {key: getattr(recipe, key) for key in ("setup", "node_setup", "teardown")}
    words = {key: [word for word in shell.split() if re.search("/|=|TASK_ID", word)] for key, shell in hooks.items()}
    for key, texts in (values | words).items():
        shared = (re.search(_SHARED, text) for text in texts if not re.search(r"HPCJOBS_(POINT|RUN_DIR|SLOT)", text))
        if found := next(filter(None, shared), None):
            message = f"${found[1]} is the same for all points of a pack, so it does not keep them apart"
            fix = "use $HPCJOBS_POINT for a point's number, or $HPCJOBS_RUN_DIR for its folder"
            yield warning("shared-job-id", recipe.origins.place(key, "run"), message, fix)
