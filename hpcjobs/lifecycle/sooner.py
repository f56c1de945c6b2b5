"""For a job that waits or will wait: another placement that would start now."""

from itertools import chain, takewhile
from typing import NamedTuple

from hpcjobs.core.findings import Changes, Finding, Place, note
from hpcjobs.lifecycle.drawbacks import cards_of
from hpcjobs.lifecycle.estimates import WAITS_ANYWHERE, Estimator
from hpcjobs.lifecycle.placements import Option, Placements, with_partition
from hpcjobs.planning.inputs import Inputs
from hpcjobs.render.script import render_script
from hpcjobs.spec.steps import Step

RULE = "starts-sooner"
MOST_QUERIES = 6

_MOST_RECIPES = 50  # Of a sweep. Each is planned and checked for each partition.


class Sooner(NamedTuple):
    where: str  # Such as "partition gpu (A100)".
    options: str  # The `--set` that asks for it.
    changes: Changes
    condition: str  # On which --soonest would find it too, such as "without `partition`".
    place: Place

    def as_note(self, run: str) -> Finding:
        message = f"the job is expected to wait, and would start now in {self.where}"
        how = f"`--soonest` or `{self.options}`"
        if self.condition:
            how = f"`{self.options}`; {self.condition}, `--soonest` chooses"
        fix = f"run `hpcjobs cancel {run}`, and submit it again with {how}"
        return note(RULE, self.place, message, fix, self.changes)


def sooner_elsewhere(inputs: Inputs, step: Step, seconds: float) -> Sooner | None:
    """Call it before a job is queued, or while it waits. Once it has started, it would seem to be in its own way."""
    if len(step.variants) > _MOST_RECIPES or RULE in step.recipe.ignore:
        return None
    estimator, placements = Estimator(MOST_QUERIES, seconds), Placements(inputs, step)
    usual = placements.usual
    if not placements.can_move or any(name in usual.directives for name in WAITS_ANYWHERE):
        return None
    in_time = takewhile(lambda _: estimator.seconds_left, placements.options(beyond_named=True))
    others = (each for each in in_time if each.job and not _is_reachable(each, placements))
    if (first := next(others, None)) is None:
        return None
    scripts = (with_partition(render_script(usual), name) for name in placements.homes)
    if any(estimator.estimate(script, usual).wait == 0 for script in scripts):
        return None
    options = sorted(chain([first], others), key=placements.preference)
    for option in estimator.likely_first(options, estimator.queries_left):
        if estimator.estimate(option.script, option.job).wait == 0:
            return _described(option, placements)
    return None


def _is_reachable(option: Option, placements: Placements) -> bool:
    """Whether the job as it stands can get all that this option can."""
    return option.partition in placements.homes and {*option.cards} <= {*cards_of(placements.usual)}


def _described(option: Option, placements: Placements) -> Sooner:
    cards = " or ".join(dict.fromkeys(gpu.title for gpu in option.cards if gpu.is_known))
    where = f"partition {option.partition}" + (f" ({cards})" if cards else "")
    conditions = [f"with `{key}: {value}`" for key, value in option.access.items()]
    if placements.named and option.partition not in placements.named:
        conditions.append("without `partition`")
    options, changes = placements.as_options(option.fields), placements.changes(option.fields)
    place = placements.usual.recipe.origins.place("partition", "gpus")
    return Sooner(where, options, changes, " and ".join(conditions), place)
