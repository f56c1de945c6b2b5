import sys

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, report, tell
from hpcjobs.core.findings import counted


@click.command("cancel", short_help="End runs for good.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, shell_complete=completion.runs)
@json_option
def command(runs: tuple[str, ...], as_json: bool) -> None:
    """End each RUN for good, also if it requeues itself. An array task's id, such as 123_4, ends that task alone.

    \b
    hpcjobs cancel 4711 4712
    """
    outcomes = [_cancel(run, as_json) for run in dict.fromkeys(runs)]  # One that is refused does not spare the others.
    if as_json:
        done = filter(None, outcomes)
        print_json({"jobs": [{"id": job.id, "run": before.run} for jobs, before in done for job in jobs]})
    if not all(outcomes):
        sys.exit(1)


def _cancel(run: str, as_json: bool) -> "api.Cancelled | None":
    try:
        jobs, before = cancelled = api.cancel(run)
    except api.Refusal as refused:
        tell(refused)
        return None
    report(before.findings)
    if jobs:
        click.echo(f"cancelled {counted(len(jobs), 'job')} of run {before.run}", err=as_json)
    else:
        click.echo(f"run {before.run} had already ended: {before.state}", err=as_json)
    return cancelled
