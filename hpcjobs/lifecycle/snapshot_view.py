"""The checks read the files in a job's working folder. For a run that keeps its snapshot, they must read those."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcjobs.core.variables import escape
from hpcjobs.planning.inputs import Inputs, with_current_builds
from hpcjobs.planning.installed_torch import environment_prefix, is_prefix
from hpcjobs.planning.plan import Plan
from hpcjobs.planning.projects import locked_project
from hpcjobs.runtime import editables
from hpcjobs.spec.recipe import Recipe


def in_snapshot(inputs: Inputs, plan: Plan, source: Path, copy: Path) -> Inputs:
    """For the checks alone: jobs that name the snapshot as their `workdir`, and their environments by whole paths."""

    def whole(path: str) -> str:
        return path if re.match(r"[/~$]|[\w-]+:", path) else f"{escape(str(source))}/{path}"

    def moved(recipe: Recipe) -> Recipe:
        changes: dict[str, Any] = {
            "workdir": escape(str(copy)),
            "env": {"HPCJOBS_SOURCE_DIR": escape(str(source)), **recipe.env},
            "env_file": tuple(map(whole, recipe.env_file)),
            "venv": recipe.venv and whole(recipe.venv),
            "conda": whole(recipe.conda) if recipe.conda and is_prefix(recipe.conda) else recipe.conda,
            "container": recipe.container and replace(recipe.container, image=whole(recipe.container.image)),
        }
        if recipe.uv and (locked := locked_project(recipe)):
            environment = locked.environment and whole(locked.environment)
            changes["uv"] = replace(recipe.uv, project=whole(locked.folder), environment=environment)
        if own := _own_packages(recipe, copy):
            changes["env"]["PYTHONPATH"] = f"{recipe.env.get('PYTHONPATH', '${PYTHONPATH:-}')}:{escape(own)}"
        return replace(recipe, **changes)

    inside = {job.step for job in plan.jobs if job.snapshot}
    steps = tuple(
        step._replace(variants=tuple(map(moved, step.variants))) if step.name in inside else step
        for step in inputs.loaded.steps
    )
    return with_current_builds(inputs._replace(loaded=inputs.loaded._replace(steps=steps)), os.environ)


def _own_packages(recipe: Recipe, copy: Path) -> str:
    """What the script of a uv or pixi job adds to PYTHONPATH."""
    prefix = environment_prefix(recipe, os.environ) if locked_project(recipe) else None
    if not (prefix and os.path.exists(python := prefix.absolute() / "bin/python3")):
        return ""
    command = [str(python), "-I", editables.__file__]
    found = subprocess.run(command, cwd=copy, env={"PYTHONPATH": ""}, capture_output=True, text=True)
    return found.stdout.strip(":\n")
