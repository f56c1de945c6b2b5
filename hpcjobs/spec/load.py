"""Reading a recipe and its cluster profile from all their layers."""

import itertools
from collections import abc
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.files import MAX_FILE_BYTES
from hpcjobs.core.findings import Finding, Place, Refusal, error
from hpcjobs.core.locations import locate, profile_folders, recipe_folders
from hpcjobs.core.variables import UnsetVariable, escape, expand
from hpcjobs.spec import readers as read
from hpcjobs.spec.cluster import Cluster, read_cluster
from hpcjobs.spec.config import Config, load_config
from hpcjobs.spec.frameworks import with_framework_defaults
from hpcjobs.spec.layers import normalised, override, with_bases
from hpcjobs.spec.mirrored import with_snapshot_of_mirror
from hpcjobs.spec.readers import Reading
from hpcjobs.spec.recipe import Recipe, read_recipe
from hpcjobs.spec.steps import Step, read_steps
from hpcjobs.spec.tree import Mapping, Node, Null, Origins, Scalar, merge_all
from hpcjobs.spec.yaml import read_mapping

# These become directives, where no shell expands anything.
EXPANDED_WHEN_RENDERING = ("name", "partition", "account", "qos", "constraint", "output", "mail")


class LoadOptions(NamedTuple):
    """What the command line says about a recipe."""

    recipe: str
    cluster: str | None = None
    assignments: tuple[str, ...] = ()
    use_config: bool = True
    sweeps: tuple[str, ...] = ()
    limit: int = MAX_FILE_BYTES  # Of the recipe's own file.


class Profile(NamedTuple):
    cluster: Cluster
    tree: Mapping


Profiles = dict[tuple[Path, str], Profile]


class LoadedRecipe(NamedTuple):
    recipe: Recipe
    steps: tuple[Step, ...]
    tree: Mapping
    profile: Profile | None
    config: Config


def load_recipe(
    selection: LoadOptions, environ: abc.Mapping[str, str], profiles: Profiles | None = None
) -> LoadedRecipe:
    """`profiles` keeps those that were read, for a caller with many recipes."""
    problems: list[Finding] = []
    config = load_config() if selection.use_config else Config()
    path = locate("recipe", selection.recipe, Place("RECIPE"), recipe_folders())
    layers = _own_layers(path, selection, problems)

    stated = merge_all(layers).entries
    reference = stated.get("cluster", config.default_cluster)
    profile = (
        None
        if reference is None
        else _remembered(reference, selection.use_config, problems, {} if profiles is None else profiles)
    )
    exact = stated.get("exact")
    if profile and not (isinstance(exact, Scalar) and read.BOOLEANS.get(exact.text.lower())):
        lower = [profile.cluster.defaults, config.clusters.get(profile.cluster.name)]
        layers = [*(layer for node in lower if node and (layer := _defaults_layer(node, problems))), *layers]
    named = Mapping(Place(str(path), 1), {"name": Scalar(Place(str(path), 1), escape(path.stem))})
    tree = merge_all([named, merge_all(layers)]).without("extends", "cluster")
    tree = with_snapshot_of_mirror(tree, named.place, environ)
    if not tree.entries.keys().isdisjoint(("sweep", "steps")):
        from hpcjobs.spec.sweep_sources import with_values_listed

        tree = with_values_listed(tree, environ, problems)

    # Each layer alone, so that a fault shows even where a higher layer hides it.
    for layer in layers:
        read_recipe(layer, Reading("", problems, {}))

    blanks = dict(_blank_entries(layers))

    def typed(merged: Mapping) -> Recipe:
        reading = Reading("", problems, dict(blanks))
        place = merged.place if merged.place.line and merged is not tree else named.place
        recipe = replace(read_recipe(with_framework_defaults(merged), reading), origins=Origins(place, reading.nodes))
        return _with_directives_expanded(recipe, environ, problems)

    recipe = typed(tree)
    steps = read_steps(tree._replace(place=named.place), recipe, typed, problems)
    if problems:
        raise Refusal(*problems)
    return LoadedRecipe(recipe, steps, tree, profile, config)


def _blank_entries(layers: list[Mapping]) -> abc.Iterator[tuple[str, Node]]:
    """Entries such as `verbose:` that delete nothing. They vanish in the merge, and were surely meant to stay."""
    seen = set()
    for layer, key in itertools.product(layers, ("args", "launcher_args", "env", "sbatch", "srun", "sweep")):
        group = layer.entries.get(key)
        for name, node in group.entries.items() if isinstance(group, Mapping) else ():
            if isinstance(node, Null) and not node.spelling and (key, name) not in seen:
                yield f"{key}.{name}", node
            seen.add((key, name))


def load_profile(reference: Node, use_config: bool = True) -> Profile:
    problems: list[Finding] = []
    profile = _read_profile(reference, use_config, problems)
    if profile and profile.cluster.defaults and (layer := _defaults_layer(profile.cluster.defaults, problems)):
        read_recipe(layer, Reading("", problems, {}))
    if problems or profile is None:
        raise Refusal(*problems)
    return profile


def chosen_profile(reference: str | None) -> Profile | None:
    """The profile that the command line names, or else the user's default."""
    node = load_config().default_cluster if reference is None else Scalar(Place("--cluster"), reference)
    return None if node is None else load_profile(node)


def stated_cluster(selection: LoadOptions) -> Node | None:
    """The `cluster` that a recipe's files or the command line name. Faults are left for `load_recipe` to find."""
    return merge_all(_own_layers(Path(selection.recipe), selection, [])).entries.get("cluster")


def _own_layers(path: Path, selection: LoadOptions, problems: list[Finding]) -> list[Mapping]:
    files = with_bases(read_mapping(path, problems, selection.limit), "recipe", recipe_folders(), problems)
    layers = [normalised(layer, problems) for layer in files]
    if selection.cluster is not None:
        place = Place("--cluster")
        layers.append(Mapping(place, {"cluster": Scalar(place, selection.cluster)}))
    for assignment in selection.assignments:
        layer = override(assignment, merge_all(layers), problems)
        if "extends" in layer.entries:
            problems.append(error("bad-value", layer.place, "`extends` cannot be set here", "write it in the recipe"))
        layers.append(normalised(layer, problems))
    if selection.sweeps:
        from hpcjobs.spec.sweep_option import sweep_layers

        layers += sweep_layers(selection.sweeps, merge_all(layers), problems)
    return layers


def _remembered(reference: Node, use_config: bool, problems: list[Finding], profiles: Profiles) -> Profile | None:
    key = (reference.place.folder, reference.text) if isinstance(reference, Scalar) else None
    if key in profiles:
        return profiles[key]
    earlier = len(problems)
    profile = _read_profile(reference, use_config, problems)
    if key and profile and len(problems) == earlier:
        profiles[key] = profile
    return profile


def _read_profile(reference: Node, use_config: bool, problems: list[Finding]) -> Profile | None:
    folders = profile_folders(use_config)
    try:
        if isinstance(reference, Mapping):
            top, name = reference, None
        elif isinstance(reference, Scalar):
            path = locate("cluster", reference.text, reference.place, folders)
            top, name = read_mapping(path, problems), path.stem
            if not top.entries:
                fix = "fill it with `hpcjobs cluster detect` on a login node, or delete it"
                raise Refusal(error("bad-value", top.place, "the profile is empty", fix))
        else:
            fix = "give a profile's name, its path, or its keys"
            raise Refusal(error("bad-value", reference.place, "`cluster`: expected one profile", fix))
    except Refusal as refused:
        problems.extend(refused.findings)
        return None
    layers = with_bases(top, "cluster", folders, problems)
    for layer in layers if len(layers) > 1 else ():
        read_cluster(layer.without("advice"), Reading("", problems, {}))
    tree = merge_all([_with_defaults_normalised(layer, problems) for layer in layers]).without("extends")
    if "name" not in top.entries and (name or "name" not in tree.entries):
        tree = tree.with_entry("name", Scalar(top.place, name or "inline"))
    reading = Reading("", problems, {})
    return Profile(replace(read_cluster(tree, reading), origins=Origins(top.place, reading.nodes)), tree)


def _with_defaults_normalised(layer: Mapping, problems: list[Finding]) -> Mapping:
    defaults = layer.entries.get("defaults")
    return layer.with_entry("defaults", normalised(defaults, problems)) if isinstance(defaults, Mapping) else layer


def _defaults_layer(node: Node, problems: list[Finding]) -> Mapping | None:
    """A profile's `defaults`, or the user's config for that cluster."""
    if not isinstance(node, Mapping):
        problems.append(error("bad-value", node.place, "expected recipe keys here", "write it like `{account: x}`"))
        return None
    for name in node.entries.keys() & {"cluster", "extends"}:
        message = f"`{name}` cannot be a cluster's default"
        problems.append(error("bad-value", node.entries[name].place, message, "write it in the recipe"))
    return normalised(node, problems)


def _with_directives_expanded(recipe: Recipe, environ: abc.Mapping[str, str], problems: list[Finding]) -> Recipe:
    def expanded(key: str, text: str) -> str:
        place = recipe.origins.place(key)
        try:
            value = expand(text, environ)
        except UnsetVariable as unset:
            fix = f"export {unset.name}, or write `${{{unset.name}:-default}}`; `$$` is a dollar sign"
            if unset.name.startswith("SLURM_"):
                fix = "Slurm sets it only later; in a log's name write %j for the job id and %x for the job's name"
            problems.append(error("unset-variable", place, f"`{key}` uses ${unset.name}, which is not set", fix))
            return text
        return Reading("", problems, {}).child(key, Scalar(place, value), read.line) or text

    texts = {key: getattr(recipe, key) for key in EXPANDED_WHEN_RENDERING}
    changes: dict[str, Any] = {key: expanded(key, text) for key, text in texts.items() if text}
    sbatch = {name: tuple(expanded(f"sbatch.{name}", text) for text in each) for name, each in recipe.sbatch.items()}
    return replace(recipe, **changes, sbatch=sbatch)
