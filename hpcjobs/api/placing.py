"""Placing a recipe where it starts first."""

import os
from typing import NamedTuple

from hpcjobs.api.recipes import Notify, Recipe, Source, loaded, stop_on_errors
from hpcjobs.backends import backend_named
from hpcjobs.core.findings import Finding, Place, refusal
from hpcjobs.lifecycle.sooner import Sooner, sooner_elsewhere
from hpcjobs.lifecycle.soonest import Ranked, place_soonest, with_detected_profile
from hpcjobs.planning.inputs import Inputs, with_current_builds
from hpcjobs.slurm.environment import is_login_node

__all__ = ["Ranked", "Ranking", "rank_placements"]

_HINT_SECONDS = 3


class Ranking(NamedTuple):
    recipe: Recipe  # With the chosen placements written in.
    placements: list[Ranked]  # For each step, the soonest first.
    findings: list[Finding]


class _Placed(Recipe):
    """It is not ranked again."""


def rank_placements(
    recipe: Recipe | Source, *, check: bool = True, sync: bool = True, notify: Notify = None
) -> Ranking:
    """Ask Slurm when the job would start in each placement that passes the checks. Nothing is submitted.

    `sync` first syncs a uv or pixi environment, since its torch decides which cards will do.
    """
    recipe, findings = loaded(recipe), list[Finding]()
    inputs, plan = recipe._inputs, recipe._plan(on_slurm=True)
    if inputs.loaded.profile is None:
        inputs, told = with_detected_profile(inputs)
        findings.append(told)
    if sync and _is_locked(inputs):
        from hpcjobs.lifecycle.sync import sync_environments

        # Its warnings come again when the recipe is submitted.
        sync_environments(plan, lambda each: notify(each) if notify and each.severity == "note" else None)
        inputs = with_current_builds(inputs, os.environ)
    inputs, ranking, more = place_soonest(inputs, check)
    return Ranking(_Placed(inputs), ranking, findings + more)


def wants_soonest(recipe: Recipe, backend: str, soonest: bool | None) -> bool:
    """None leaves it to the user's config."""
    if backend_named(backend).runs_here and soonest:
        message = f"the {backend} backend runs the job on this machine, so there is no placement to choose"
        raise refusal("soonest", Place("--soonest"), message, "leave out `--soonest` or `--backend`")
    if backend_named(backend).runs_here or isinstance(recipe, _Placed):
        return False
    if soonest is None:  # A default must not get in the way of a dry run on a laptop.
        return recipe._inputs.loaded.config.soonest and is_login_node()
    return soonest


def placed(
    recipe: Recipe, backend: str, soonest: bool | None, notify: Notify, *, check: bool, sync: bool = True
) -> Recipe:
    if not wants_soonest(recipe, backend, soonest):
        return recipe
    ranking = rank_placements(recipe, check=check, sync=sync, notify=notify)
    stop_on_errors(ranking.findings, notify)
    return ranking.recipe


def look_for_sooner(recipe: Recipe, backend: str) -> Sooner | None:
    """Just before a submission, for the first step. Where --soonest was free to choose, it has looked already."""
    inputs = recipe._inputs
    step = inputs.loaded.steps[0]
    was_chosen = isinstance(recipe, _Placed) and not (step.recipe.partition or "partition" in step.recipe.sbatch)
    if was_chosen or backend_named(backend).runs_here or not is_login_node():
        return None
    inputs = with_current_builds(inputs, os.environ) if _is_locked(inputs) else inputs
    return sooner_elsewhere(inputs, step, _HINT_SECONDS)


def _is_locked(inputs: Inputs) -> bool:
    return any(recipe.uv or recipe.pixi for step in inputs.loaded.steps for recipe in step.variants)
