"""A recipe's steps, in an order in which they can be submitted. A recipe without `steps` is one step with no name."""

import re
from collections import abc
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Place, Refusal, error, raise_errors, refusal, suggest
from hpcjobs.core.variables import escape
from hpcjobs.spec import readers as read
from hpcjobs.spec.layers import normalised, setting
from hpcjobs.spec.misspelt_sweeps import misspelt_sweep
from hpcjobs.spec.readers import Reading
from hpcjobs.spec.recipe import ENVIRONMENT_KEYS, Recipe
from hpcjobs.spec.sweeps import Point, Sweep, expand_sweep, sweep_size
from hpcjobs.spec.tree import Items, Mapping, Node, Null, Scalar, merge

ReadRecipe = abc.Callable[[Mapping], Recipe]

_STEP_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_ALTERNATIVES = (("run", "workload"), ENVIRONMENT_KEYS)

MAX_JOBS = 100_000
MAX_VALUES = 5_000_000

_LEAST_VALUES = 200  # Planning even the smallest recipe takes the memory of about this many values.
_CHARACTERS_IN_A_VALUE = 100


class Step(NamedTuple):
    name: str
    after: tuple[str, ...]
    variants: tuple[Recipe, ...]
    points: list[Point] | None  # None without a sweep.
    recipe: Recipe  # With its sweep as it is written.


class _Draft(NamedTuple):
    """A step with all that it inherits, before its sweep is written out."""

    tree: Mapping
    recipe: Recipe
    after: tuple[str, ...] = ()


def read_steps(tree: Mapping, recipe: Recipe, read_recipe: ReadRecipe, problems: list[Finding]) -> tuple[Step, ...]:
    written, place = tree.entries.get("steps"), recipe.origins.place("steps", "sweep")
    if written is None:
        return tuple(_written_out({"": _Draft(tree, recipe)}, place, read_recipe, problems).values())
    if not isinstance(written, Mapping) or not written.entries:
        fix = "write each step's name, with its keys indented below it"
        problems.append(error("bad-value", written.place, "`steps`: expected named steps", fix))
        return ()
    limit_values(len(written.entries) * recipe_values(tree), place)
    drafts, afters = {}, {}
    for name, node in written.entries.items():
        if (own := _own_keys(name, node, problems)) is None:
            continue
        afters[name] = own.entries.get("after", Null(own.place))
        after = (
            () if isinstance(afters[name], Null) else Reading("", problems, {}).child("after", afters[name], read.names)
        )
        own = Mapping(
            own.place, {"name": Scalar(own.place, escape(f"{recipe.name}-{name}")), **own.without("after").entries}
        )
        merged = overlaid(tree.without("steps"), own)
        drafts[name] = _Draft(merged, read_recipe(merged), after or ())
    for name, draft in drafts.items():
        for unknown in (each for each in draft.after if each not in written.entries):
            message = f"step `{name}` comes after `{unknown}`, and there is no such step"
            problems.append(error("unknown-step", afters[name].place, message, suggest(unknown, written.entries)))
    return _in_order(_written_out(drafts, place, read_recipe, problems), afters, problems)


def overlaid(tree: Mapping, layer: Mapping) -> Mapping:
    """A step's or a point's `run` takes the place of an inherited `workload`, and so on."""
    given = {key for key, node in layer.entries.items() if not isinstance(node, Null)}
    replaced = [key for keys in _ALTERNATIVES if not given.isdisjoint(keys) for key in keys if key not in given]
    return merge(tree.without(*replaced), layer)


def _own_keys(name: str, node: Node, problems: list[Finding]) -> Mapping | None:
    if not re.fullmatch(_STEP_NAME, name):
        message = f"`{name}` cannot name a step, which gets a folder of that name"
        problems.append(error("bad-value", node.place, message, "use letters, digits, `-` and `_`"))
    if not isinstance(node, Mapping):
        problems.append(
            error("bad-value", node.place, f"step `{name}` is not a map of keys", "write `run: ...` below it")
        )
        return None
    for key in node.entries.keys() & {"cluster", "extends", "steps"}:
        message = f"`{key}` holds for the whole recipe, and cannot be given for step `{name}`"
        problems.append(error("bad-value", node.entries[key].place, message, "move it to the top"))
    return node.without("cluster", "extends", "steps")


def _written_out(
    drafts: dict[str, _Draft], place: Place, read_recipe: ReadRecipe, problems: list[Finding]
) -> dict[str, Step]:
    try:
        jobs = values = 0
        for points, swept in (sweep_size(draft.recipe.sweep) for draft in drafts.values()):
            jobs, values = jobs + points, values + swept
        limit_jobs(jobs, place)
        limit_values(values, place)
        sweeps = {name: _sweep(draft.recipe, problems) for name, draft in drafts.items() if draft.recipe.sweep}
        limit_values(sum(len(each.variants) * recipe_values(drafts[name].tree) for name, each in sweeps.items()), place)
    except Refusal as refused:
        problems.extend(refused.findings)
        return {}
    return {name: _step(name, draft, sweeps.get(name), read_recipe, problems) for name, draft in drafts.items()}


def _sweep(recipe: Recipe, problems: list[Finding]) -> Sweep:
    if "array" in recipe.sbatch:
        message = "a sweep makes its own job arrays, so it cannot have `sbatch.array` too"
        problems.append(error("conflict", recipe.origins.place("sbatch.array"), message, "sweep over a value instead"))
    try:
        raise_errors(each for each in misspelt_sweep(recipe.origins.nodes["sweep"]) if each.severity == "error")
        return expand_sweep(recipe.origins.nodes["sweep"])
    except Refusal as refused:
        problems.extend(refused.findings)
        return Sweep([], [])


def _step(name: str, draft: _Draft, sweep: Sweep | None, read_recipe: ReadRecipe, problems: list[Finding]) -> Step:
    if sweep is None:
        return Step(name, draft.after, (draft.recipe,), None, draft.recipe)
    variants = []
    for values in sweep.variants:
        varied = draft.tree.without("sweep")
        for key, node in values.items():
            varied = overlaid(varied, normalised(setting(key, node, varied, problems), problems))
        variants.append(read_recipe(varied._replace(place=draft.tree.place)))
    return Step(name, draft.after, tuple(variants), sweep.points, draft.recipe)


def _in_order(steps: dict[str, Step], afters: dict[str, Node], problems: list[Finding]) -> tuple[Step, ...]:
    sorter = TopologicalSorter({name: [each for each in step.after if each in steps] for name, step in steps.items()})
    try:
        return tuple(steps[name] for name in sorter.static_order())
    except CycleError as cycle:
        names = cycle.args[1][::-1]
        message = f"the steps wait for each other in a circle: {' after '.join(names)}"
        problems.append(error("step-cycle", afters[names[0]].place, message, "remove one of these from `after`"))
        return ()


def limit_jobs(count: int, place: Place) -> None:
    if count > MAX_JOBS:
        message = f"the run has {count:,} jobs, and the limit for all its steps, points and array tasks is {MAX_JOBS:,}"
        raise refusal("too-large", place, message, "split it into several runs, or let each job do several tasks")


def limit_values(count: int, place: Place) -> None:
    if count > MAX_VALUES:
        message = f"the run holds more than {MAX_VALUES:,} values once its steps and sweeps are written out"
        fix = "split it into several runs; a sweep over `args` or `env` costs far less than one over other keys"
        raise refusal("too-large", place, message, fix)


def recipe_values(tree: Mapping) -> int:
    """What one copy of this recipe counts as."""
    return max(_values(tree.without("steps", "sweep")), _LEAST_VALUES)


def _values(node: Node) -> int:
    if isinstance(node, Mapping | Items):
        return 1 + sum(map(_values, node.entries.values() if isinstance(node, Mapping) else node.items))
    return 1 + (len(node.text) // _CHARACTERS_IN_A_VALUE if isinstance(node, Scalar) else 0)
