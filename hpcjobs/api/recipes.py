"""Loading a recipe, and rendering its scripts."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from hpcjobs.checks.registry import check_plan
from hpcjobs.checks.whereabouts import sees_files_of
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Place, raise_errors, refusal
from hpcjobs.core.locations import file_name
from hpcjobs.core.permissions import widest_mode
from hpcjobs.planning.inputs import Inputs, load_inputs
from hpcjobs.planning.plan import Plan, describe_size, make_plan
from hpcjobs.render.node_files import BOOKKEEPING_NAME, ZIP_NAME, bookkeeping, node_zip
from hpcjobs.render.script import render_scripts, render_submit_all
from hpcjobs.spec.load import LoadOptions

Source = str | os.PathLike[str]
Format = Literal["sbatch", "torchrun"]
Sweep = Mapping[str, Iterable[object]] | Sequence[str] | None
Notify = Callable[[Finding], None] | None


class Recipe:
    """A recipe with its profile and all its layers read. `load` makes one."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._plan = functools.cache(functools.partial(make_plan, inputs))

    @property
    def name(self) -> str:
        return self._inputs.loaded.recipe.name

    @property
    def size(self) -> str | None:
        """How much a sweep, an array, steps or a GPU job with `retry` ask for, in words; None for other jobs."""
        plan = self._plan(on_slurm=True)
        is_several = len(plan.scripts) > 1 or plan.scripts[0].size > 1
        return (
            describe_size(plan)
            if is_several or (plan.jobs[0].recipe.retry and plan.jobs[0].request.gpus.count)
            else None
        )

    @property
    def needs_zip(self) -> bool:
        """Whether its scripts run a bundled workload, which lies in hpcjobs.zip."""
        return any(recipe.workload for step in self._inputs.loaded.steps for recipe in step.variants)


def load(
    recipe: Source,
    *,
    cluster: Source | None = None,
    overrides: Mapping[str, object] | Sequence[str] | None = None,
    sweep: Sweep = None,
    user_config: bool = True,
) -> Recipe:
    """Read a path or a bundled recipe's name.

    `overrides` are as for `--set`: Python values by key, or `KEY=VALUE`. `sweep` is as for `--sweep`: lists of values
    by key, or `KEY=A,B`.
    """
    return Recipe(load_inputs(load_options(recipe, cluster, overrides, user_config, sweep), os.environ))


def load_options(
    recipe: Source,
    cluster: Source | None,
    overrides: Mapping[str, object] | Sequence[str] | None,
    user_config: bool,
    sweep: Sweep = None,
) -> LoadOptions:
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={_as_json(value)}" for key, value in overrides.items()]
    if isinstance(sweep, Mapping):
        sweep = [f"{key}={_as_typed(values)}" for key, values in sweep.items()]
    assignments, sweeps = ((each,) if isinstance(each, str) else tuple(each or ()) for each in (overrides, sweep))
    profile = None if cluster is None else os.fspath(cluster)
    return LoadOptions(os.fspath(recipe), profile, assignments, user_config, sweeps)


def _as_json(value: object) -> str:
    import json

    return json.dumps(value, ensure_ascii=False, default=str)


def _as_typed(values: Iterable[object]) -> str:
    """Only a text that needs quotes gets them, since a Hydra program would see them."""
    if isinstance(values, str):
        return values
    return ",".join(
        each if isinstance(each, str) and re.fullmatch(r"(?!null$)[\w./:@$+-]+", each) else _as_json(each)
        for each in values
    )


def loaded(recipe: Recipe | Source) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else load(recipe)


def render(recipe: Recipe | Source, *, format: Format = "sbatch", check: bool = True, notify: Notify = None) -> str:
    """The script of a recipe that needs only one."""
    recipe = loaded(recipe)
    scripts = render_scripts(_checked_plan(recipe, format, check, notify))
    if len(scripts) > 1:
        place = recipe._inputs.loaded.recipe.origins.place("steps", "sweep")
        fix = "give a folder for them with `-o FOLDER`; from Python, call `render_all`"
        raise refusal("several-scripts", place, f"the recipe needs {len(scripts)} scripts", fix)
    return "".join(scripts.values())


def render_all(recipe: Recipe | Source, *, check: bool = True, notify: Notify = None) -> dict[str, str]:
    """Every sbatch script of a recipe, by file name."""
    return render_scripts(_checked_plan(loaded(recipe), "sbatch", check, notify))


def write_scripts(
    recipe: Recipe | Source, output: Source, *, format: Format = "sbatch", check: bool = True, notify: Notify = None
) -> list[Path]:
    """Write the script to a file, or the scripts into a folder, with hpcjobs.zip beside them. Returns the scripts."""
    from hpcjobs.planning.logs import make_log_folders

    recipe = loaded(recipe)
    plan, sources = _checked_plan(recipe, format, check, notify, makes_log_folders=True), recipe._inputs.files
    scripts = render_scripts(plan)
    if submit_all := render_submit_all(plan, recipe.name):
        scripts["submit-all"] = submit_all
    files = script_paths(os.fspath(output), scripts, recipe.name)
    for path, script in files.items():
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_text(script, encoding="utf-8", errors="surrogateescape")
            files = {}
            break
        if path.exists() and any(os.path.isfile(source) and path.samefile(source) for source in sources):
            message = "the script would replace its own recipe"
            raise refusal("would-overwrite", Place(str(path)), message, "give -o another path")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), script, widest_mode(sources, path.resolve().parent))
    if files:
        write_atomically(path.parent / ZIP_NAME, node_zip())
        if submit_all or format == "torchrun":
            _write_bookkeeping(path.parent / BOOKKEEPING_NAME)
    if format == "sbatch":
        make_log_folders(plan, os.environ, beyond_this_folder=sees_files_of(recipe._inputs.cluster))
    return list(files)


def _write_bookkeeping(path: Path) -> None:
    """Not over a file of the user's that has this name."""
    text = bookkeeping()
    if not path.exists() or (path.is_file() and path.read_bytes().startswith(f"# {BOOKKEEPING_NAME}: ".encode())):
        write_atomically(path, text)


def stop_on_errors(findings: Iterable[Finding], notify: Notify) -> None:
    for finding in raise_errors(findings):
        if notify:
            notify(finding)


def _checked_plan(recipe: Recipe, form: str, check: bool, notify: Notify, makes_log_folders: bool = False) -> Plan:
    if form not in ("sbatch", "torchrun"):
        raise ValueError(f"format {form!r} is neither sbatch nor torchrun")
    plan = recipe._plan(on_slurm=form == "sbatch")
    if check:
        is_here = form == "sbatch" and sees_files_of(recipe._inputs.cluster)
        stop_on_errors(check_plan(plan, os.environ, is_here, makes_log_folders), notify)
    return plan


def script_paths(output: str, scripts: dict[str, str], name: str) -> dict[Path, str]:
    path = Path(output)
    if len(scripts) > 1 and (path.is_file() or path.suffix in (".sh", ".sbatch", ".slurm")) and not path.is_dir():
        raise refusal("several-scripts", Place(output), f"the recipe needs {len(scripts)} scripts", "give -o a folder")
    if len(scripts) > 1 or output.endswith(os.sep) or path.is_dir():
        alone = f"{file_name(name)}.sh" if len(scripts) == 1 else None
        return {path / (alone or file): script for file, script in scripts.items()}
    return dict.fromkeys([path], *scripts.values())
