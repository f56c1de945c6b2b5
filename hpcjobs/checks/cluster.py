"""A job against its cluster profile."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from hpcjobs.checks.suggest import OPTIONS_OF_KEY, Wording, changes_of, nearest_requests
from hpcjobs.core.findings import Changes, Finding, Place, counted, error, nearest, note, suggest, warning
from hpcjobs.core.units import slurm_memory
from hpcjobs.planning.access import Access, Limit, Violation
from hpcjobs.planning.job import Job
from hpcjobs.planning.partition import Placement, is_offered
from hpcjobs.planning.plan import Plan
from hpcjobs.spec.cluster import Condition

_KEY_OF_OPTION = {"mem": "memory", "job-name": "name", "mail-user": "mail", "mail-type": "mail", "gres": "gpus"}
# The planner writes these by itself when the recipe does not.
_FILLED_IN = ("job-name", "nodes", "output", "partition")


def place_of(job: Job, key: str) -> Place:
    options = OPTIONS_OF_KEY[key] if key in ("memory", "cpus", "processes") else ()
    return job.recipe.origins.place(*(f"sbatch.{option}" for option in options), key, "partition", "gpus")


def no_profile(job: Job, wording: Wording) -> Iterator[Finding]:
    if not job.cluster.name:
        message = "no cluster profile is named, so no limits were checked"
        way = wording.either(
            "name one of `hpcjobs cluster list` as `cluster`", "give one of `hpcjobs cluster list` as --cluster"
        )
        fix = f"run `hpcjobs init` on a login node or `hpcjobs init --host ALIAS` on a laptop, or {way}"
        yield note("no-profile", job.recipe.origins.file, message, fix)


def unknown_partition(job: Job, wording: Wording) -> Iterator[Finding]:
    names = (job.request.partition or "").replace(",", " ").split()
    for name in names:
        if job.cluster.partitions and name not in job.cluster.partitions:
            place, fix = place_of(job, "partition"), suggest(name, job.cluster.partitions)
            if job.cluster.has_more_partitions and not nearest(name, job.cluster.partitions, cutoff=0.8):
                message = (
                    f"the profile of {job.cluster.name} does not describe partition `{name}`, so it was not checked"
                )
                yield warning("unknown-partition", place, message, f"if the site has no such partition, {fix}")
            else:
                similar = nearest(name, job.cluster.partitions)
                corrected = ",".join(dict.fromkeys(similar if similar and each == name else each for each in names))
                changes = changes_of(job, {"partition": corrected}) if similar else None
                message = f"cluster {job.cluster.name} has no partition `{name}`"
                yield error("unknown-partition", place, message, fix, changes)


def does_not_fit(job: Job, wording: Wording) -> Iterator[Finding]:
    if job.pack and job.choice.chosen.violations:
        from hpcjobs.checks.packs import pack_does_not_fit

        return pack_does_not_fit(job, lambda each: _misfits(each, wording))
    return _misfits(job, wording)


def _misfits(job: Job, wording: Wording) -> Iterator[Finding]:
    choice = job.choice
    if not choice.tried:
        return
    if choice.is_named:
        failing = [placement for placement in choice.tried if placement.violations]
        is_refused = len(failing) == len(choice.tried)
        if is_refused:
            fix, changes = _fix(job, wording)
        else:
            bad = {placement.partition for placement in failing}
            rest = [name for name in (job.request.partition or "").replace(",", " ").split() if name not in bad]
            fix, changes = f"take it out of {wording.key('partition')}", changes_of(job, {"partition": ",".join(rest)})
        for placement in failing:
            for violation in placement.violations:
                is_enforced = job.cluster.all_partitions_must_fit and violation.rule.startswith(
                    ("partition", "account")
                )
                report = error if is_refused or is_enforced else warning
                yield report(violation.rule, place_of(job, violation.key), _reason(placement, violation), fix, changes)
    elif choice.chosen.violations or not _is_offered(job, choice.chosen):
        reasons = "".join(f"\n    {_why_not(job, placement)}" for placement in choice.tried)
        place = place_of(job, choice.chosen.violations[0].key if choice.chosen.violations else "partition")
        message = f"no partition of {job.cluster.name} fits the job:{reasons}"
        yield error("no-partition-fits", place, message, *_fix(job, wording))


def _is_offered(job: Job, placement: Placement) -> bool:
    return is_offered(job.cluster.partitions[placement.partition or ""], job.request)


def _reason(placement: Placement, violation: Violation) -> str:
    return f"partition {placement.partition}: {violation.reason}"


def _why_not(job: Job, placement: Placement) -> str:
    if placement.violations:
        return _reason(placement, placement.violations[0])
    return f"partition {placement.partition}: it fits, but is used only when it is named"


def _fix(job: Job, wording: Wording) -> tuple[str, Changes | None]:
    if requests := list(nearest_requests(job)):
        worded = ", or else ".join(request.worded(wording) for request in requests)
        return f"the nearest request that fits has {worded}", requests[0].changes
    return f"ask for less; `hpcjobs cluster show {job.cluster.name}` lists what there is", None


def account_required(job: Job, wording: Wording) -> Iterator[Finding]:
    if job.cluster.require_account and "account" not in job.directives:
        name = job.cluster.name
        fix = f"add {wording.setting('account', 'YOUR_PROJECT')}"
        if not wording.is_script:
            fix += f", or put `clusters: {{{name}: {{account: YOUR_PROJECT}}}}` in your config"
        yield error("account-required", job.recipe.origins.file, f"every job on {name} must name an account", fix)


def account_of_another_kind(job: Job, wording: Wording) -> Iterator[Finding]:
    """Where each kind of node has hours of its own, the account's suffix must be that of the job's nodes."""
    partitions, account = job.cluster.partitions, job.request.account or ""
    chosen = partitions.get(job.choice.chosen.partition or "")
    named = [each for each in partitions.values() if each.account_suffix and account.endswith(each.account_suffix)]
    if not (chosen and chosen.account_suffix and named) or account.endswith(chosen.account_suffix):
        return
    suffix = named[0].account_suffix
    changes = changes_of(job, {"account": account.removesuffix(suffix) + chosen.account_suffix})
    fix, place = f"write {wording.changes(changes)}", place_of(job, "account")
    if job.request.gpus.count and all(each.node_types and not any(n.gpus for n in each.node_types) for each in named):
        message = f"an account that ends in {suffix} is for nodes without GPUs, and the job asks for GPUs"
        yield error("account-refused", place, message, fix, changes)
    else:
        message = f"the job goes to partition {job.choice.chosen.partition}, whose accounts end in "
        message += f"{chosen.account_suffix}, not in {suffix}"
        yield warning("account-refused", place, message, f"{fix}, or ask for the nodes that {suffix} is for", changes)


def time_required(job: Job, wording: Wording) -> Iterator[Finding]:
    if job.cluster.require_time and "time" not in job.directives:
        message = f"every job on {job.cluster.name} must have a time limit"
        fix = f"add one, such as {wording.setting('time', '2h')}"
        yield error("time-required", job.recipe.origins.file, message, fix)


def forbidden_options(job: Job, wording: Wording) -> Iterator[Finding]:
    for option in job.cluster.forbid:
        if option in job.directives:
            keys = (f"sbatch.{option}", _KEY_OF_OPTION.get(option, option))
            written = [key for key in keys if job.recipe.origins.has(key)]
            key = written[0] if written else keys[1]
            message = f"cluster {job.cluster.name} rejects --{option}"
            fix = wording.either(f"remove `{key}`", f"remove `--{option}`")
            changes = None if option in _FILLED_IN else Changes(dict.fromkeys(written))
            yield error("forbidden-option", job.recipe.origins.place(key), message, fix, changes)


def array_limit(job: Job, wording: Wording) -> Iterator[Finding]:
    size, highest = job.cluster.max_array_size, max((span[-1] for span in job.request.array), default=-1)
    if size is not None and highest >= size:
        message = f"array indices on {job.cluster.name} must be below {size}, and the job has {highest}"
        yield error("array-limit", place_of(job, "sbatch.array"), message, "use lower indices, in several jobs")
    elif (most := job.cluster.max_array_tasks) and _has_more_indices(job.request.array, most):
        message = f"an array on {job.cluster.name} can have at most {counted(most, 'task')}"
        fix = wording.either("submit it in parts, or use `sweep`, which is split as needed", "submit it in parts")
        yield error("array-limit", place_of(job, "sbatch.array"), message, fix)


def _has_more_indices(array: tuple[range, ...], most: int) -> bool:
    """Ranges may overlap, and may be very long."""
    return len({index for span in array for index in span[: most + 1]}) > most


def too_many_jobs(plan: Plan) -> Iterator[Finding]:
    """Each task of each array counts against a limit on queued jobs, from the moment it is submitted."""
    queued: Counter[Limit] = Counter()
    scripts = plan.scripts if len(plan.scripts) > 1 or plan.jobs[0].is_point else ()
    limited = [(script, _limits_on_jobs(script.job)) for script in scripts]
    for script, limits in limited:
        queued.update(dict.fromkeys(limits, script.slurm_jobs))
    for limit, count in queued.items():
        if count > limit.value:
            from hpcjobs.checks.packs import fix_for_limits

            message = (
                f"{limit.owner or 'the partition'} allows {counted(limit.value, 'queued job')}, and the recipe makes "
                f"{count}"
            )
            place = plan.jobs[0].recipe.origins.place("sweep", "qos")
            has_sweep = any(script.points for script in scripts)
            other = "no `pack` fits: lower `time`, or submit it" if has_sweep else "submit it"
            fix, changes = fix_for_limits(limited) or (f"{other} in parts, or under another QOS", None)
            yield error(limit.rule, place, message, fix, changes)


def _limits_on_jobs(job: Job) -> list[Limit]:
    name = job.choice.chosen.partition
    return [] if name is None else Access(job.request, name, job.cluster).limits("max_submitted_jobs")


def pack_rules(job: Job, wording: Wording) -> Iterator[Finding]:
    if job.pack:
        from hpcjobs.checks.packs import shared_job_id

        yield from shared_job_id(job)


def cpus_raised(job: Job, wording: Wording) -> Iterator[Finding]:
    placement, request = job.choice.chosen, job.request
    asked = placement.share.cpus or request.tasks
    if placement.partition and not placement.violations and placement.share.held_cpus > asked:
        per_cpu = job.cluster.partitions[placement.partition].max_memory_per_cpu or 0
        message = (
            f"partition {placement.partition} gives at most {slurm_memory(per_cpu)} a CPU, so Slurm will raise the "
            f"CPUs from {asked} to {placement.share.held_cpus} a node, and charge for them"
        )
        changes, less = (
            changes_of(job, {"cpus": placement.share.held_cpus}),
            changes_of(job, {"memory": per_cpu * asked}),
        )
        fix = f"use them with {wording.changes(changes)}, or ask for {wording.changes(less)}"
        # Memory that is asked for by the CPU would grow with the CPUs.
        if request.memory_per_cpu:
            changes, fix = less, f"ask for {wording.changes(less)}"
        yield warning("cpus-raised", place_of(job, "memory"), message, fix, changes)


def site_advice(job: Job, wording: Wording) -> Iterator[Finding]:
    for rule, advice in job.cluster.advice.items():
        when = advice.when
        if _applies(when, job):
            keys = [key for key in ("modules", "conda", "venv", "launcher", "partition") if getattr(when, key)]
            place = job.recipe.origins.place(*keys, "nodes", "gpus")
            yield warning(f"advice.{rule}", place, advice.message.strip(), advice.fix.strip())


def _applies(when: Condition, job: Job) -> bool:
    recipe = job.recipe
    texts = [
        (when.conda, recipe.conda),
        (when.venv, recipe.venv),
        (when.partition, job.choice.chosen.partition),
        (when.launcher, job.launch.launcher),
    ]
    return (
        all(any(_matches(module, pattern, "/*") for module in recipe.modules) for pattern in when.modules)
        and all(pattern is None or (text is not None and _matches(text, pattern)) for pattern, text in texts)
        and when.exclusive in (None, job.request.exclusive)
        and job.request.nodes >= when.min_nodes
        and job.request.gpus.count >= when.min_gpus
    )


def _matches(text: str, pattern: str, suffix: str = "") -> bool:
    return any(fnmatchcase(text, each) or fnmatchcase(text, each + suffix) for each in pattern.split("|"))


RULES = (
    no_profile,
    unknown_partition,
    does_not_fit,
    account_required,
    account_of_another_kind,
    time_required,
    forbidden_options,
    array_limit,
    cpus_raised,
    site_advice,
    pack_rules,
)
