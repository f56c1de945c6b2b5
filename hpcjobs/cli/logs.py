import sys

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.follow import Printer


@click.command("logs", short_help="Print a run's log.")
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank's output.")
@click.option("-n", "--tail", type=click.IntRange(min=0), metavar="N", help="Only the last N lines of each log.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt; each resume makes one.")
def command(run: str | None, follow: bool, rank: int | None, tail: int | None, attempt: int | None) -> None:
    """Print the log of RUN, or of the latest run.

    \b
    hpcjobs logs -f --tail 20
    hpcjobs logs 4711 --rank 3
    hpcjobs logs 4711 --attempt 1
    """
    printer = Printer(sys.stdout, tells_state=follow)
    if attempt:
        if follow:
            raise click.UsageError("--attempt prints a log once; leave out --follow")
        printer.status(status := api.status(run))
        api.attempt_log(run or status, attempt, rank=rank, tail=tail, on_log=printer.log)
        return
    printer.findings(api.follow(run, rank=rank, tail=tail, wait=follow, on_log=printer.log, on_status=printer.status))
