"""Choosing the placement that Slurm expects to start first."""

from typing import NamedTuple

from hpcjobs.checks.suggest import Fields
from hpcjobs.checks.whereabouts import sees_files_of
from hpcjobs.core.findings import Changes, Finding, Place, Refusal, note, warning
from hpcjobs.hardware.builds import Build
from hpcjobs.lifecycle.estimates import Estimate, Estimator
from hpcjobs.lifecycle.placements import Option, Placements, with_partition
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.plan import make_plan
from hpcjobs.spec.load import load_profile
from hpcjobs.spec.recipe import Recipe

MOST_QUERIES = 12

_SECONDS = 30
_LEAST_FOR_A_STEP = 4
_PLACE = Place("--soonest")


class Ranked(NamedTuple):
    """A placement of a job, or of one step."""

    step: str | None
    partition: str
    gpus: list[str]  # The cards that it may get.
    wait: int | None  # Seconds; 0 is now. None where it is turned down, or Slurm gives no estimate.
    chosen: bool
    reason: str | None  # Why there is no `wait`, or what it needs that --soonest does not choose.
    changes: Changes  # To the recipe, to ask for it.


class Outcome(NamedTuple):
    inputs: Inputs
    ranking: list[Ranked]
    findings: list[Finding]


def with_detected_profile(inputs: Inputs) -> tuple[Inputs, Finding]:
    from hpcjobs.detect.profile import detect_live

    try:
        profile = load_profile(detect_live().tree)
    except Refusal as refused:
        message = f"no cluster profile is named, and none could be detected: {refused.findings[0].message}"
        return inputs, warning("soonest", _PLACE, message, "run this on a login node, or name a profile")
    message = "no cluster profile is named, so one was detected for this run"
    told = note("soonest", _PLACE, message, "`hpcjobs init` saves one, which you can correct")
    return inputs._replace(cluster=profile.cluster, loaded=inputs.loaded._replace(profile=profile)), told


def place_soonest(inputs: Inputs, check: bool) -> Outcome:
    """Each step is placed by itself. Those that wait for no other are asked about first."""
    found = _builds_inside(inputs) if check and sees_files_of(inputs.cluster) else {}
    estimator, outcome = Estimator(MOST_QUERIES, _SECONDS), Outcome(inputs, [], [])
    steps = sorted(inputs.loaded.steps, key=lambda step: bool(step.after))
    for index, step in enumerate(steps):
        placements = Placements(inputs.with_builds(found.get(step.name, ())), step)
        if not placements.can_move:
            outcome.findings.append(_not_moved(placements))
            continue
        share = max(estimator.queries_left // (len(steps) - index), _LEAST_FOR_A_STEP)
        fields, ranking = _place_step(placements, estimator, share - 1)  # One is kept for a list of partitions.
        if check and not any(each.chosen for each in ranking):
            _refuse_bad_cards(placements)
        outcome = outcome._replace(inputs=placements.moved(outcome.inputs, fields))
        outcome.ranking.extend(ranking)
    if estimator.failure:
        message = f"Slurm did not answer, so the placement may not be the soonest: {estimator.failure}"
        outcome.findings.append(warning("soonest", _PLACE, message, "run this on a login node, or try again later"))
    return outcome


def _builds_inside(inputs: Inputs) -> dict[str, list[tuple[Recipe, Build]]]:
    """By step. A build for CPUs is left out, since it makes no card better than another."""
    from hpcjobs.checks.preflight.run import builds_inside

    builds = iter(builds_inside(make_plan(inputs)))
    return {
        step.name: [(each, build) for each in step.variants if (build := next(builds)) and build.variant != "cpu"]
        for step in inputs.loaded.steps
    }


def _not_moved(placements: Placements) -> Finding:
    job = placements.usual
    what = f"step {job.step}" if job.step else "the job"
    why = "leaves `partition` to the site" if "partition" in job.request.left_to_site else "sweeps over `partition`"
    place = job.recipe.origins.place("sbatch.partition", "partition")
    return note("soonest", place, f"{what} {why}, so it is not moved", "")


def _place_step(placements: Placements, estimator: Estimator, most: int) -> tuple[Fields, list[Ranked]]:
    options = list(placements.options())
    passing = estimator.likely_first(sorted((each for each in options if each.job), key=placements.preference), most)
    ranked = [(each, estimator.estimate(each.script, each.job, index < most)) for index, each in enumerate(passing)]
    ranked.sort(key=lambda each: (each[1].rank, placements.preference(each[0])))
    fields, chosen = _chosen(placements, [each for each in ranked if not each[0].access], estimator)
    ranked += [(each, Estimate(None, each.reason)) for each in options if each.reason]

    def row(option: Option, estimate: Estimate) -> Ranked:
        needs = f"add `{placements.as_options(option.access)}` to allow it" if option.access else None
        step, changes = placements.step.name or None, placements.changes(option.fields)
        reason = estimate.reason or needs
        return Ranked(step, option.partition, _names(option), estimate.wait, option in chosen, reason, changes)

    return fields, [row(*each) for each in ranked]


def _names(option: Option) -> list[str]:
    return list(
        dict.fromkeys(f"{gpu.name}_{gpu.mig}" if gpu.mig and gpu.is_known else gpu.name for gpu in option.cards)
    )


def _chosen(
    placements: Placements, ranked: list[tuple[Option, Estimate]], estimator: Estimator
) -> tuple[Fields, list[Option]]:
    """The best, with all that take the same script. Slurm tries a list of partitions in its order."""
    options = [option for option, _ in ranked]
    is_as_named = sorted(each.partition for each in options if "gpus" not in each.fields) == sorted(placements.named)
    if not options or (placements.named and is_as_named and len(options) == len(placements.named)):
        return {}, options  # The user's own list leaves the choice to Slurm already.
    best = options[0]

    def is_alike(option: Option) -> bool:
        has_same_gpus = option.fields.get("gpus") == best.fields.get("gpus")
        return has_same_gpus and with_partition(option.script, best.partition) == best.script

    alike = [option for option, estimate in ranked if estimate.wait is not None and is_alike(option)]
    if len(alike) > 1 and with_partition(best.script, "") != best.script:  # Or other options select the partition.
        together = placements.judged(",".join(each.partition for each in alike), best.fields)
        # A site may refuse lists, so Slurm is asked once more.
        if together.job and is_alike(together) and estimator.estimate(together.script, None).wait is not None:
            return together.fields, alike
    return best.fields, [best]


def _refuse_bad_cards(placements: Placements) -> None:
    """Where nothing passes, the job goes where it would without --soonest, unless a card there cannot run it."""
    if faults := placements.card_faults:
        fix = "; with `--no-soonest` the job takes that risk"
        raise Refusal(
            *(each._replace(severity="error", fix=each.fix + fix * (each.severity != "error")) for each in faults)
        )
