"""Modules, conda, venv, uv, pixi, `env` and `env_file`, as shell."""

import re

from hpcjobs.core.variables import variables
from hpcjobs.planning.installed_torch import is_prefix
from hpcjobs.planning.job import Job
from hpcjobs.planning.projects import Locked, locked_project
from hpcjobs.render.jinja import fill
from hpcjobs.render.resources import zip_path
from hpcjobs.shell.quoting import lines, literal, word
from hpcjobs.spec.recipe import MODULE_COMMANDS, Recipe

FAIL = 'fail() { echo "hpcjobs: error: $*" >&2; exit 1; }'
# A command line is open to every user of a node, so with `env_file` a container gets its variables through a pipe.
PIPE_VARIABLES = """9< <(printf '%s\\0' "${_variables[@]}")"""
TAKE_VARIABLES = """while IFS= read -rd '' -u 9 _variable; do export "${_variable?}"; done; exec 9<&-"""


def python_path(job: Job) -> str:
    startup = f":{zip_path(job)}/hpcjobs/runtime/startup" if job.is_adapted or job.recipe.stall else ""
    return f"PYTHONPATH={zip_path(job)}{startup}${{PYTHONPATH:+:$PYTHONPATH}}"


def uses_modules(shell: str) -> bool:
    return re.search(r"(^|[;&|({]|\b(then|do|else|if)\s)\s*(module|ml)\s", shell, re.MULTILINE) is not None


def module_init(job: Job) -> str:
    return fill("module_init", site_init=f"{word(job.cluster.module_init)} " if job.cluster.module_init else "")


def module_entries(job: Job) -> list[str]:
    """The recipe's modules, after the partition's and those that bring conda, and before the container runtime's."""
    cluster, own = job.cluster, list(job.recipe.modules)
    partition = cluster.partitions.get(job.choice.chosen.partition or "")
    named = {entry.partition("/")[0] for entry in own if not entry.startswith("use ")}
    first = [
        *(partition.modules if partition else ()),
        *(cluster.conda_modules if job.recipe.conda and not job.container else ()),
    ]
    last = list(cluster.container_modules if job.container and job.container.runtime != "pyxis" else ())
    if last and last[0].startswith("use "):  # These need none of the recipe's modules, which may then override them.
        first, last = [*first, *last], []
    first, last = ([entry for entry in each if entry.partition("/")[0] not in named] for each in (first, last))
    start = max((index + 1 for index, entry in enumerate(own) if entry in ("purge", "reset")), default=0)
    return [*own[:start], *first, *own[start:], *last]


def is_module_command(entry: str) -> bool:
    return entry.split()[0] in MODULE_COMMANDS


def modules(entries: list[str]) -> str:
    rows = [
        (" ".join(map(word, entry.split())), literal(f"module {entry} failed") if is_module_command(entry) else "")
        for entry in entries
    ]
    return fill("modules", entries=rows, loads=not all(map(is_module_command, entries))) if entries else ""


def exports(env: dict[str, str]) -> str:
    return lines(*(f"export {name}={word(value, own_name=name)}" for name, value in env.items()))


def early_env(recipe: Recipe) -> dict[str, str]:
    """The part of `env` that is set before `env_file` is read: what is needed to find it. The rest may use it."""
    if not recipe.env_file:
        return recipe.env
    needed = {name for path in (recipe.workdir or "", *recipe.env_file) for name in variables(path)}
    for name, value in reversed(recipe.env.items()):
        needed |= variables(value) if name in needed else set()
    return {name: value for name, value in recipe.env.items() if name in needed}


def env_files(job: Job) -> str:
    """`env_file`, then the rest of `env`. It leaves the files' names of variables in $HPCJOBS_ENV_FILE_NAMES."""
    recipe, early = job.recipe, early_env(job.recipe)
    if not recipe.env_file:
        return ""
    files = " ".join(map(word, recipe.env_file))
    reading = fill("env_file", files=files, stated=" ".join(early), has_snapshot=bool(job.snapshot))
    return lines(reading, exports({name: value for name, value in recipe.env.items() if name not in early}))


def outside_snapshot(path: str, job: Job) -> str:
    """An environment's or image's path as a word. A relative one stays put, since a snapshot holds only code."""
    return word(f"${{HPCJOBS_SOURCE_DIR}}/{path}" if job.snapshot and not re.match(r"[/~$]|[\w-]+:", path) else path)


def activation(job: Job) -> str:
    if locked := locked_project(job.recipe):
        return _locked_environment(locked, job)
    conda, venv = job.recipe.conda, job.recipe.venv
    if venv:
        venv = re.sub(r"(?<=.)(/bin/activate|/)$", "", venv)
        return fill(
            "venv", environment=outside_snapshot(venv, job), activate=outside_snapshot(f"{venv}/bin/activate", job)
        )
    if not conda:
        return ""
    by_source = job.cluster.conda_activate == "source activate" and not job.container
    # The site's conda is not the one in an image.
    site_init = "" if job.container else _site_conda(job)
    environment = outside_snapshot(conda, job) if is_prefix(conda) else word(conda)
    return fill("conda", environment=environment, is_prefix=is_prefix(conda), by_source=by_source, site_init=site_init)


def _locked_environment(locked: Locked, job: Job) -> str:
    """pixi is activated within a snapshot, which links to its environments, so that tasks run there too."""
    as_word = word if locked.tool == "pixi" else lambda path: outside_snapshot(path, job)
    return fill(
        locked.tool,
        tool=locked.tool,
        folder=as_word(locked.folder),
        environment=locked.environment and as_word(locked.environment),
        may_be_folder=locked.may_be_folder,
        has_snapshot=job.snapshot is not None,
        is_ray=job.launch.launcher == "ray",
    )


def with_conda_ready(shell: str, job: Job) -> str:
    """The user's shell, after what its own `conda activate` needs."""
    needs_it = re.search(r"\bconda +activate\b", shell) and not re.search(
        r"conda\.sh|shell\.\w+['\"]? +['\"]?hook", shell
    )
    if not needs_it or job.recipe.exact:
        return shell
    start = fill("conda_init", site_init=_site_conda(job))
    # A module may bring conda, so it is looked for only once the first `conda` is reached.
    return lines("conda() {", "unset -f conda", start, 'conda "$@"', "}", shell)


def _site_conda(job: Job) -> str:
    start_up = job.recipe.conda_init or job.cluster.conda_init
    return word(start_up) if start_up else ""
