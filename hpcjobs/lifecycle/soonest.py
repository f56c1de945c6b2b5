"""Choosing the placement that Slurm expects to start first."""

from typing import NamedTuple

from hpcjobs.checks.suggest import Fields
from hpcjobs.core.findings import Changes, Finding, Place, Refusal, note, warning
from hpcjobs.lifecycle.estimates import Estimate, Estimator
from hpcjobs.lifecycle.placements import Option, Placements, script_in
from hpcjobs.planning.inputs import Inputs
from hpcjobs.render.script import render_script
from hpcjobs.spec.load import load_profile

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
    reason: str | None  # Why there is no `wait`.
    changes: Changes  # To the recipe, to ask for it.


class Outcome(NamedTuple):
    inputs: Inputs
    ranking: list[Ranked]
    findings: list[Finding]


def with_detected_profile(inputs: Inputs) -> tuple[Inputs, Finding]:
    from hpcjobs.detect.profile import detect_live

    profile = load_profile(detect_live().tree)
    message = "no cluster profile is named, so one was detected for this run"
    told = note("soonest", _PLACE, message, "`hpcjobs init` saves one, which you can correct")
    return inputs._replace(cluster=profile.cluster, loaded=inputs.loaded._replace(profile=profile)), told


def place_soonest(inputs: Inputs, check: bool) -> Outcome:
    """Each step is placed by itself. Those that wait for no other are asked about first."""
    estimator, outcome = Estimator(MOST_QUERIES, _SECONDS), Outcome(inputs, [], [])
    steps = sorted(inputs.loaded.steps, key=lambda step: bool(step.after))
    for index, step in enumerate(steps):
        placements = Placements(inputs, step)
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


def _not_moved(placements: Placements) -> Finding:
    job = placements.usual
    what = f"step {job.step}" if job.step else "the job"
    why = "leaves `partition` to the site" if "partition" in job.request.left_to_site else "sweeps over `partition`"
    return note(
        "soonest", job.recipe.origins.place("sbatch.partition", "partition"), f"{what} {why}, so it is not moved", ""
    )


def _place_step(placements: Placements, estimator: Estimator, most: int) -> tuple[Fields, list[Ranked]]:
    options = list(placements.options())
    passing = sorted((each for each in options if each.reason is None), key=placements.preference)
    answers: dict[int, Estimate] = {}
    for index, option in enumerate(estimator.likely_first(passing, most)):
        assert option.job
        answers[id(option)] = estimator.estimate(render_script(option.job), may_ask=index < most)
    passing.sort(key=lambda option: answers[id(option)].rank)
    fields, chosen = _chosen(placements, passing, [answers[id(each)] for each in passing], estimator)
    ranking = []
    for option in (*passing, *(each for each in options if each.reason)):
        wait, reason, _ = answers.get(id(option), Estimate(None, option.reason))
        names = [f"{gpu.name} {gpu.mig}" if gpu.mig and gpu.is_known else gpu.name for gpu in option.cards]
        is_chosen, changes = any(option is each for each in chosen), placements.changes(option.fields)
        step = placements.step.name or None
        ranking.append(Ranked(step, option.partition, list(dict.fromkeys(names)), wait, is_chosen, reason, changes))
    return fields, ranking


def _chosen(
    placements: Placements, ranked: list[Option], answers: list[Estimate], estimator: Estimator
) -> tuple[Fields, list[Option]]:
    """The best, with all that take the same script. Slurm tries a list of partitions in its order."""
    if not ranked:
        return {}, []
    best, named = ranked[0], placements.named
    if sorted(each.partition for each in ranked) == sorted(named) and not any("gpus" in each.fields for each in ranked):
        return {}, ranked  # The user's own list leaves the choice to Slurm already.

    def is_alike(option: Option) -> bool:
        assert option.job
        assert best.job
        return script_in(option.job, "") == script_in(best.job, "")

    alike = [
        option
        for option, answer in zip(ranked, answers, strict=True)
        if answer.wait is not None and option.fields.get("gpus") == best.fields.get("gpus") and is_alike(option)
    ]
    if len(alike) > 1 and best.job and "partition" in best.job.directives:
        together = placements.judged(",".join(each.partition for each in alike), best.fields)
        job = None if together.reason else together.job
        # A site may refuse lists, so Slurm is asked once more.
        if job and is_alike(together) and estimator.estimate(render_script(job)).wait is not None:
            return together.fields, alike
    return best.fields, [best]


def _refuse_bad_cards(placements: Placements) -> None:
    """Where nothing passes, the job goes where it would without --soonest, unless a card there cannot run it."""
    if faults := placements.card_faults:
        fix = "; with `--no-soonest` the job takes that risk"
        raise Refusal(
            *(each._replace(severity="error", fix=each.fix + fix * (each.severity != "error")) for each in faults)
        )
