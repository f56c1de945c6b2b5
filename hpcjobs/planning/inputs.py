"""Gathering all that planning, checking and rendering need, so that they can be pure."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.files import read_text
from hpcjobs.core.findings import refusal
from hpcjobs.hardware.builds import Build
from hpcjobs.planning.installed_torch import find_build
from hpcjobs.planning.projects import locked_project
from hpcjobs.spec.cluster import Cluster
from hpcjobs.spec.load import LoadedRecipe, LoadOptions, Profiles, load_recipe
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.tree import files_of


class UserTemplate(NamedTuple):
    path: str
    source: str


class Inputs(NamedTuple):
    loaded: LoadedRecipe
    cluster: Cluster  # Empty where the recipe has no profile.
    builds: dict[str, Build | None]
    templates: dict[Path | None, UserTemplate]

    @property
    def files(self) -> set[str]:
        """All that a script may hold something of."""
        profile = files_of(self.loaded.profile.tree if self.loaded.profile else None)
        return {*files_of(self.loaded.tree), *profile, *(template.path for template in self.templates.values())}

    def build_of(self, recipe: Recipe) -> Build | None:
        return self.builds.get(_software(recipe))

    def with_builds(self, builds: Iterable[tuple[Recipe, Build]]) -> "Inputs":
        return self._replace(builds=self.builds | {_software(recipe): build for recipe, build in builds})

    def template_of(self, recipe: Recipe) -> UserTemplate | None:
        return self.templates.get(_template_path(recipe))


def load_inputs(selection: LoadOptions, environ: Mapping[str, str], profiles: Profiles | None = None) -> Inputs:
    loaded = load_recipe(selection, environ, profiles)
    inputs = Inputs(loaded, loaded.profile.cluster if loaded.profile else Cluster(), {}, {})
    for recipe in _recipes(loaded):
        if (path := _template_path(recipe)) and path not in inputs.templates:
            if not os.path.isfile(path):
                place, fix = recipe.origins.place("template"), "give its path relative to the file that names it"
                raise refusal("unreadable-file", place, f"there is no template `{path}`", fix)
            inputs.templates[path] = UserTemplate(str(path), read_text(path))
    return with_current_builds(inputs, environ)


def with_current_builds(inputs: Inputs, environ: Mapping[str, str]) -> Inputs:
    """The same inputs, with the torch that each environment holds now. A sync may have changed it."""
    recipes = {_software(recipe): recipe for recipe in _recipes(inputs.loaded)}
    return inputs._replace(builds={key: find_build(recipe, inputs.cluster, environ) for key, recipe in recipes.items()})


def _recipes(loaded: LoadedRecipe) -> list[Recipe]:
    return [loaded.recipe, *(recipe for step in loaded.steps for recipe in step.variants)]


def _software(recipe: Recipe) -> str:
    """All that decides which torch a recipe finds."""
    place = (recipe.conda, recipe.venv, locked_project(recipe), recipe.workdir, recipe.env, recipe.sbatch.get("chdir"))
    return repr((recipe.torch, place, recipe.modules, recipe.container, recipe.gpus.count > 0))


def _template_path(recipe: Recipe) -> Path | None:
    return recipe.origins.place("template").folder / os.path.expanduser(recipe.template) if recipe.template else None
