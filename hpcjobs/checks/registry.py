"""Running the rules: all of them on a recipe's plan, and those about the request on a script's job."""

from collections.abc import Iterable, Iterator, Mapping

from hpcjobs.checks import cluster, gpu, recipe, typed_values
from hpcjobs.checks.suggest import Wording
from hpcjobs.core.findings import Changes, Finding, in_reading_order, suggest, warning
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan

# The rules that `ignore` can name. What stops a recipe from being read or planned is not among them.
RULE_IDS = """
    account-limit account-refused account-required ambiguous-memory ambiguous-time array-limit bad-argument bad-count
    bad-env-file broken-continuation broken-rendezvous container-without-gpus cpus-raised driver-too-old empty-value
    exit-trap expected-start feature-unavailable few-cpus folded-commands forbidden-option gpu-count gpu-not-guaranteed
    gpu-unavailable gpus-overridden hidden-gpus hydra-folder hydra-multirun idle-gpus idle-nodes idle-tasks
    ignored-directive job-never-ends joined-words launcher-per-task literal-secret lost-work mig-slices misplaced-option
    misread-sweep missing-command missing-env-file missing-environment missing-image missing-import missing-input
    missing-lock-file missing-log-folder missing-project missing-script missing-workdir module-failed no-partition-fits
    no-profile no-time node-count node-limit node-local not-a-command not-a-program not-in-snapshot not-synced
    partition-closed partition-limit pasted-character precision-unsupported preflight-skipped project-not-named
    qos-limit qos-refused rank-in-batch-shell requeue-conflict retry-unavailable shared-gpus shared-job-id shell-in-text
    slurm-refused stall-has-no-effect stall-without-stacks starts-sooner sync-in-job syntax-error task-count
    time-required torch-no-kernels torchrun-per-task unclosed-quote uneven-cpus unknown-gpu unknown-option
    unknown-partition unknown-rule unknown-torch-build unread-value unset-in-job unset-in-launch unwritable-log
    workers-end-early
""".split()


def check_plan(
    plan: Plan, environ: Mapping[str, str], see_files: bool, makes_log_folders: bool = False
) -> list[Finding]:
    """`see_files` says that this machine has the files that the job will see."""
    findings: list[Finding] = []
    for job in plan.jobs:
        own = [*check_job(job, Wording()), *_check_recipe(job), *_check_tools(job, environ)]
        if see_files:
            own += check_files(job, environ, Wording(), makes_log_folders)
        findings += (for_step(each, job, plan) for each in one_for_each_fault(not_ignored(job, own)))
    findings += not_ignored(plan.jobs[0], cluster.too_many_jobs(plan))
    findings += typed_values.check_typing(plan)
    return in_reading_order(findings)


def not_ignored(job: Job, findings: Iterable[Finding]) -> Iterator[Finding]:
    return (finding for finding in findings if finding.rule not in job.recipe.ignore)


def one_for_each_fault(findings: Iterable[Finding]) -> list[Finding]:
    """Where an option hides GPUs from a job's workers, that is also why they share one."""
    findings = list(findings)
    is_explained = any(finding.rule == "hidden-gpus" for finding in findings)
    return [finding for finding in findings if not (is_explained and finding.rule == "shared-gpus")]


def for_step(finding: Finding, job: Job, plan: Plan) -> Finding:
    """Changes name the job's own step. One to a key that is swept would end the sweep over it, so it is not given."""
    if not finding.changes:
        return finding
    sweep = next((step.recipe.sweep for step in plan.steps if step.name == job.step), None)
    swept = {key for row in getattr(sweep, "items", [sweep]) for key in getattr(row, "entries", ())}
    if any(f"{a}.".startswith(f"{b}.") or b.startswith(f"{a}.") for a in finding.changes for b in swept):
        return finding._replace(changes=Changes())
    prefix = f"steps.{job.step}." if job.step else ""
    return finding._replace(changes=Changes({prefix + key: value for key, value in finding.changes.items()}))


def check_job(job: Job, wording: Wording) -> Iterator[Finding]:
    """The rules for what a job asks for, whether a recipe or a script describes it."""
    slurm_rules = (*cluster.RULES, *recipe.SLURM_RULES) if job.on_slurm else ()
    for rule in (*slurm_rules, *gpu.RULES, *recipe.RULES):
        yield from rule(job, wording)


def _check_recipe(job: Job) -> Iterator[Finding]:
    slurm_rules = recipe.RECIPE_SLURM_RULES if job.on_slurm else ()
    for rule in (*slurm_rules, *gpu.RECIPE_RULES, *recipe.RECIPE_RULES, _unknown_rules):
        yield from rule(job)


def _check_tools(job: Job, environ: Mapping[str, str]) -> Iterator[Finding]:
    """The rules for tools that few jobs use. They are imported only then, so that `render` starts quickly."""
    command = " ".join((job.command.shell, *job.command.words))
    if "=" in command or job.recipe.args_style == "hydra":
        from hpcjobs.checks import hydra

        yield from (finding for rule in hydra.RECIPE_RULES for finding in rule(job))
    if any(tool in text for tool in ("uv", "pixi") for text in (command, job.recipe.setup, job.recipe.node_setup)):
        from hpcjobs.checks import projects

        yield from (finding for rule in projects.RECIPE_RULES for finding in rule(job))
    if job.on_slurm and job.recipe.retry:
        from hpcjobs.checks.retry import check_retry

        yield from check_retry(job, job.recipe.retry)
    if job.recipe.stall:
        from hpcjobs.checks.stall import check_stall

        yield from check_stall(job)
    if job.on_slurm and (job.recipe.requeue or job.recipe.framework):
        from hpcjobs.checks.frameworks import check_trainers

        yield from check_trainers(job, environ)


def check_files(
    job: Job, environ: Mapping[str, str], wording: Wording, makes_log_folders: bool = False
) -> Iterator[Finding]:
    from hpcjobs.checks import files, projects

    rules = (*files.RULES, *projects.FILE_RULES, *(() if makes_log_folders else (files.missing_log_folder,)))
    for finding in (finding for rule in rules for finding in rule(job, environ, wording)):
        if job.recipe.exact:  # sbatch would take the script that it stands for.
            finding = finding._replace(severity="warning")
        may_be_made = job.has_earlier_steps and finding.rule not in ("missing-script", "missing-log-folder")
        yield (
            finding._replace(severity="warning", fix=f"unless an earlier step makes it, {finding.fix}")
            if may_be_made
            else finding
        )


def _unknown_rules(job: Job) -> Iterator[Finding]:
    for rule in job.recipe.ignore:
        # Advice belongs to a profile, and a recipe moves between profiles.
        if rule not in RULE_IDS and not rule.startswith("advice."):
            place = job.recipe.origins.place("ignore")
            yield warning("unknown-rule", place, f"`ignore` names no rule: `{rule}`", suggest(rule, RULE_IDS))
