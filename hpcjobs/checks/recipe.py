"""What a recipe says that it probably does not mean."""

import posixpath
import re
from collections.abc import Iterator

from hpcjobs.checks.suggest import Wording, changes_of
from hpcjobs.core.findings import Changes, Finding, Place, counted, error, nearest, note, warning
from hpcjobs.core.units import lacks_memory_unit, short_time
from hpcjobs.hardware.builds import version_numbers
from hpcjobs.planning.header import warning_seconds
from hpcjobs.planning.job import Job
from hpcjobs.planning.launchers import RANK_LAUNCHERS
from hpcjobs.planning.logs import log_patterns
from hpcjobs.planning.request import expected_format
from hpcjobs.shell.commands import traps_exit
from hpcjobs.shell.lexer import parse_shell
from hpcjobs.slurm.options import SBATCH_OPTIONS
from hpcjobs.slurm.values import FIRST_TO_MAKE_LOG_FOLDERS, needs_job
from hpcjobs.spec.tree import Null, plain

# What the launch rules look for in a plain program's arguments and variables.
_OF_A_LAUNCH = re.compile(r"(?i)master.addr|world_size|rank|slurm_|visible_devices|dist.url|init.method|trainer\.")
_WITHOUT_A_VALUE = {
    "args": "`[]` for a bare flag",
    "env": '`""` for an empty variable',
    "sweep": "`null` to delete it",
    **dict.fromkeys(("sbatch", "srun"), "`true` for a flag"),
}


def no_time(job: Job, wording: Wording) -> Iterator[Finding]:
    if "time" not in job.directives and not job.cluster.require_time:
        partition = job.cluster.partitions.get(job.choice.chosen.partition or "")
        default = f" of {short_time(partition.default_time)}" if partition and partition.default_time else ""
        message = f"no {wording.key('time')} is given, so the site's default{default} applies"
        message += " to each whole pack, and a point has no limit of its own" if job.pack else ""
        fix = f"add a limit, such as {wording.setting('time', '2h')}"
        yield warning("no-time", job.recipe.origins.file, message, fix)


def ambiguous_unit(key: str, text: str, place: Place, wording: Wording) -> Iterator[Finding]:
    """`text` is the value as it was typed, for a key that holds a time or an amount of memory."""
    if key not in ("time", "stall") and lacks_memory_unit(text, is_per_cpu=key.endswith("cpu")):
        message = f"{wording.setting(key, text)} has no unit, so it is {text} megabytes"
        yield warning("ambiguous-memory", place, message, f"write `{text}G`, or `{text}M`", Changes({key: f"{text}G"}))
    elif key in ("time", "stall") and (match := re.fullmatch(r"(\d{1,9}):(\d{1,9})", text)):
        seconds = int(match[1]) * 60 + int(match[2])
        if seconds and (int(match[1]) or not wording.is_script):  # A script has no other way to write seconds.
            as_read, as_hours = short_time(seconds), short_time(seconds * 60)
            message = f"Slurm reads `{text}` as minutes and seconds, which is {as_read}"
            fix = f"write {wording.setting(key, as_hours)} for hours, or {wording.setting(key, as_read)}"
            yield warning("ambiguous-time", place, message, fix, Changes({key: as_hours}))


def ambiguous_units(job: Job) -> Iterator[Finding]:
    origins = job.recipe.origins
    for key in "time stall memory gpus.min_memory sbatch.mem sbatch.mem-per-gpu sbatch.mem-per-cpu".split():
        for finding in ambiguous_unit(key, origins.spelling(key).strip(), origins.place(key), Wording()):
            if key == "time" and origins.has("sbatch.time"):
                finding = finding._replace(changes=Changes({"sbatch.time": finding.changes["time"]}))
            yield finding


def requeue_conflicts(job: Job) -> Iterator[Finding]:
    recipe, origins = job.recipe, job.recipe.origins
    if recipe.requeue is None:
        return
    if recipe.time and warning_seconds(recipe) >= recipe.time:
        message = (
            f"a warning {short_time(warning_seconds(recipe))} before the limit leaves a job of "
            f"{short_time(recipe.time)} no time"
        )
        fix = "shorten `warning`, or raise `time`; a number without a unit is minutes, so write `90s` for seconds"
        yield error("requeue-conflict", origins.place("requeue.warning"), message, fix)
    for option in recipe.sbatch.keys() & {"signal", "no-requeue", "requeue"}:
        if job.directives.get("requeue") is None or option == "signal":
            message = f"`sbatch.{option}` replaces an option that `requeue` depends on"
            key, fix = f"sbatch.{option}", "remove it; `requeue` has `signal`"
            yield error("requeue-conflict", origins.place(key), message, fix, Changes({key: None}))


def unknown_options(job: Job) -> Iterator[Finding]:
    for name in job.recipe.sbatch:
        if name in SBATCH_OPTIONS or name.startswith("container-"):
            continue
        place, similar = job.recipe.origins.place(f"sbatch.{name}"), nearest(name, sorted(SBATCH_OPTIONS), 0.8)
        if similar:
            fix = f"did you mean `{similar}`? If a plugin of the site adds it, write `ignore: [unknown-option]`"
            value = plain(job.recipe.origins.nodes[f"sbatch.{name}"])
            changes = Changes({f"sbatch.{name}": None, f"sbatch.{similar}": value})
            yield error("unknown-option", place, f"sbatch has no option --{name}", fix, changes)
        else:
            message = f"--{name} is not one of sbatch's own options"
            yield note("unknown-option", place, message, "check that a plugin of the site adds it: `sbatch --help`")


def unread_values(job: Job) -> Iterator[Finding]:
    """Only an `exact` recipe gets this far with one."""
    for name, value in job.directives.items():
        if form := expected_format(name, str(value)):
            message = f"`sbatch.{name}` goes to Slurm unchecked, since hpcjobs cannot read `{value}`"
            yield warning("unread-value", job.recipe.origins.place(f"sbatch.{name}"), message, f"give {form}")


def log_folder_per_job(job: Job, wording: Wording) -> Iterator[Finding]:
    makes_folders = version_numbers(job.cluster.slurm_version or "0") >= FIRST_TO_MAKE_LOG_FOLDERS
    for option, pattern in log_patterns(job).items():
        if needs_job(posixpath.dirname(pattern)) and not makes_folders:
            message = (
                f"the folder of {pattern} cannot be made before the job exists, and Slurm makes it only from 23.02"
            )
            fix = "move the % pattern into the file's name, or give `slurm_version` in the cluster profile"
            yield error("missing-log-folder", job.recipe.origins.place(option, f"sbatch.{option}"), message, fix)


def uneven_cpus(job: Job, wording: Wording) -> Iterator[Finding]:
    cpus, processes, request, place = (
        job.recipe.cpus,
        job.launch.processes,
        job.request,
        job.recipe.origins.place("cpus"),
    )
    if cpus and not request.cpus_explicit and request.cpus != cpus:
        message = f"{counted(cpus, 'CPU')} do not divide among {request.tasks} tasks, so a node gives {request.cpus}"
        changes = changes_of(job, {"cpus": request.cpus})
        yield warning("uneven-cpus", place, message, f"write {wording.changes(changes)}", changes)
    elif cpus and cpus < processes:
        message = f"{counted(processes, 'process')} share {counted(cpus, 'CPU')}"
        message += wording.either("; `cpus` counts for the whole node", "")
        changes = Changes(cpus=processes)
        yield warning("uneven-cpus", place, message, f"write {wording.changes(changes)} or more", changes)


def few_cpus(job: Job, wording: Wording) -> Iterator[Finding]:
    request, placement = job.request, job.choice.chosen
    is_left_open = placement.share.cpus in (None, request.least_cpus) and request.cpus is None and not request.exclusive
    if request.gpus.count and is_left_open and not (request.left_to_site or placement.violations):
        subject = wording.either("neither the recipe nor a profile says", "the script does not say")
        message = f"{subject} how many CPUs to take, so each process may get only one"
        fix = f"add {wording.setting('cpus', 4 * request.gpus.count)}, for example, for four CPUs to each GPU"
        yield note("few-cpus", job.recipe.origins.place("gpus"), message, fix)


def processes_against_gpus(job: Job, wording: Wording) -> Iterator[Finding]:
    gpus, launch, origins = job.request.gpus.count, job.launch, job.recipe.origins
    spreads = job.recipe.workload and any(word.endswith("-parallel") for word in job.command.words)
    if launch.launcher in (*RANK_LAUNCHERS, "srun") and launch.processes < gpus and not spreads:
        message = f"{counted(launch.processes, 'process')} on {gpus} GPUs a node: some GPUs may stay idle"
        changes = changes_of(job, {"processes": gpus})
        unless = wording.either(
            "; for model parallelism write `ignore: [idle-gpus]`", ", unless a process uses several"
        )
        fix = f"use {wording.changes(changes)} or fewer GPUs{unless}"
        yield warning("idle-gpus", origins.place("processes", "gpus"), message, fix, changes)
    if launch.launcher in RANK_LAUNCHERS and launch.processes > gpus > 0:
        message = f"{launch.processes} processes share {counted(gpus, 'GPU')}, and NCCL refuses two ranks on one GPU"
        changes = Changes(processes=gpus)
        yield warning("shared-gpus", origins.place("processes"), message, f"use {wording.changes(changes)}", changes)


def launches(job: Job) -> Iterator[Finding]:
    """Most recipes hold a plain program for one of hpcjobs's launchers, and need not load the rules."""
    recipe = job.recipe
    is_written_by_hand = job.command.shell or job.launch.launcher in ("node", "none") or job.command.python is None
    has_more = recipe.setup or recipe.node_setup or recipe.srun or job.container or "ntasks" in recipe.sbatch
    texts = " ".join([*job.command.words, *recipe.env, *recipe.env.values()])
    if is_written_by_hand or has_more or _OF_A_LAUNCH.search(texts):
        from hpcjobs.checks.launch import check_recipe

        yield from check_recipe(job)


def empty_values(job: Job) -> Iterator[Finding]:
    for key, node in job.recipe.origins.nodes.items():
        group, _, name = key.partition(".")
        if not (isinstance(node, Null) and not node.spelling and name and group in _WITHOUT_A_VALUE):
            continue
        fix = f"give one, or write {_WITHOUT_A_VALUE[group]}; inside braces, put several values in `[...]`"
        if ":" in name:
            fix = "put a space after the colon"
        yield warning("empty-value", node.place, f"`{key}` has no value, so it is left out", fix)


def shell_mistakes(job: Job) -> Iterator[Finding]:
    recipe = job.recipe
    for key in ("setup", "node_setup", "node_teardown", "teardown", "run"):
        shell = getattr(recipe, key)
        if isinstance(shell, str) and (start := parse_shell(shell).unclosed) is not None:
            message = f"`{key}` opens a quote or a substitution that never closes: {shell[start:].splitlines()[0][:60]}"
            yield warning("unclosed-quote", recipe.origins.place(key), message, "close it")
    if _replaces_exit_trap(recipe.setup):
        message = "this EXIT trap replaces the one that runs `teardown` and records the exit status"
        yield warning("exit-trap", recipe.origins.place("setup"), message, "move its commands to `teardown`")


def _replaces_exit_trap(shell: str) -> bool:
    """A trap in a subshell ends with it."""
    parsed = parse_shell(shell)
    for command in parsed.commands:
        if traps_exit([word.text for word in command]):
            before = [word.raw for kind, word in parsed.tokens if kind == "operator" and word.start < command[0].start]
            if before.count("(") <= before.count(")"):
                return True
    return False


# These hold for a script too.
SLURM_RULES = (no_time, log_folder_per_job, uneven_cpus, few_cpus)
RULES = (processes_against_gpus,)
# These are about how a recipe is written. A script's own text is read by the rules in script.py.
RECIPE_SLURM_RULES = (ambiguous_units, requeue_conflicts, unknown_options, unread_values)
RECIPE_RULES = (launches, empty_values, shell_mistakes)
