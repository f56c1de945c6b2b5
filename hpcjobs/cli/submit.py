import sys
from typing import Any

import click

from hpcjobs import api
from hpcjobs.api.placing import wants_soonest
from hpcjobs.api.submitting import BackendName
from hpcjobs.backends import BACKENDS
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, recipe_options, report, tell
from hpcjobs.cli.follow import announce, wait_option
from hpcjobs.cli.trial import run_trial, seconds_option
from hpcjobs.core.columns import aligned
from hpcjobs.core.units import short_time


@click.command("submit", short_help="Check a recipe, make its run folder and submit it.")
@click.argument("recipe", shell_complete=completion.recipes)
@click.option("--backend", type=click.Choice(BACKENDS), default="sbatch", help="local needs no Slurm.")
@click.option("--dry-run", is_flag=True, help="Check and show the script; write and submit nothing.")
@click.option("--no-check", is_flag=True, help="Submit even what the checks would refuse.")
@click.option("--strict", is_flag=True, help="Stop on warnings too.")
@click.option("--try", "with_trial", is_flag=True, help="Run a short trial first; the job starts only if that passes.")
@seconds_option
@click.option(
    "--soonest/--no-soonest",
    default=None,
    help="Take the partition where Slurm expects it to start first. Your config may make that the default.",
)
@click.option("--note", metavar="TEXT", help="A few words about this run, which status shows.")
@wait_option
@json_option
@recipe_options
def command(
    recipe: str,
    backend: BackendName,
    dry_run: bool,
    no_check: bool,
    strict: bool,
    with_trial: bool,
    seconds: int | None,
    soonest: bool | None,
    note: str | None,
    wait: bool,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    """Check RECIPE, a path or a bundled recipe's name, make its run folder and submit it.

    \b
    hpcjobs submit train.yaml --set args.lr=0.05 --wait
    hpcjobs submit train.yaml --try
    hpcjobs submit train.yaml --soonest
    hpcjobs submit cifar-cpu --backend local --wait
    """
    if seconds and not with_trial:
        raise click.UsageError("--seconds is the length of a trial; add --try")
    if strict and no_check:
        raise click.UsageError("--no-check leaves --strict no warnings to stop on; give one of them")
    loaded = api.load(recipe, **options)
    more: dict[str, object] = {}
    if wants_soonest(loaded, backend, soonest):
        ranking = api.rank_placements(loaded, check=not no_check, sync=not dry_run, notify=tell)
        loaded, more = ranking.recipe, {"ranking": [each._asdict() for each in ranking.placements]}
        _print_ranking(ranking)
    if size := loaded.size:
        tell(size)
    how: dict[str, Any] = {"backend": backend, "check": not no_check, "strict": strict, "soonest": False}
    if dry_run:
        _print_scripts(api.dry_run(loaded, notify=tell, **how), backend, as_json, more)
    elif with_trial:
        _after_trial(run_trial(loaded, seconds, as_json, submit=True, **how), note, as_json, wait, more)
    else:
        announce(api.submit(loaded, note=note, notify=tell, **how), as_json, wait, more)


def _print_ranking(ranking: "api.Ranking") -> None:
    has_steps = any(each.step for each in ranking.placements)
    rows = [
        (*[each.step] * has_steps, each.partition, ", ".join(each.gpus), _start(each), _note(each))
        for each in ranking.placements
    ]
    if any(each.chosen for each in ranking.placements):  # Otherwise the checks say why nothing fits.
        tell(aligned((*["STEP"] * has_steps, "PARTITION", "GPU", "START", "NOTE"), rows))
    report(ranking.findings)


def _start(placement: "api.Ranked") -> str | None:
    if placement.wait is None:
        return None
    return f"in {short_time(round(placement.wait / 60) * 60)}" if placement.wait else "now"


def _note(placement: "api.Ranked") -> str:
    return "; ".join(filter(None, ("chosen" * placement.chosen, placement.reason)))


def _after_trial(trial: "api.Trial", note: str | None, as_json: bool, wait: bool, more: dict[str, object]) -> None:
    assert trial.submitted
    if note:
        api.set_note(trial.submitted, note)
    whole = trial.as_json()
    verdict = {"verdict": trial.verdict, "causes": whole["causes"], "trial": whole, **more}
    if trial.verdict == "passed":
        announce(trial.submitted, as_json, wait, verdict)
        return
    tell(f"run {trial.submitted.id} will not start")
    if as_json:
        announce(trial.submitted, as_json, wait=False, more=verdict)
    sys.exit(1)


def _print_scripts(scripts: dict[str, str], backend: str, as_json: bool, more: dict[str, object]) -> None:
    if as_json:
        jobs = [{"id": None, "log": None, "file": name, "script": script} for name, script in scripts.items()]
        print_json({"run": None, "dir": None, "dry_run": True, "backend": backend, "jobs": jobs, **more})
    for name, script in () if as_json else scripts.items():
        if len(scripts) > 1:
            tell(f"==> {name} <==")
        click.echo(script, nl=False)
    tell(f"dry run: nothing was written, and nothing was given to the {backend} backend")
