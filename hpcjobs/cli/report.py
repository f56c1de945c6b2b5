from pathlib import Path
from typing import TYPE_CHECKING

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, report, tell
from hpcjobs.remote.link import laptop

if TYPE_CHECKING:
    from hpcjobs.remote.channel import Message
    from hpcjobs.remote.client import LoginNode


@click.command("report", short_help="Show a run's results and efficiency, or compare runs.")
@click.argument("runs", metavar="[RUN]...", nargs=-1, shell_complete=completion.runs)
@click.option("--sort", metavar="COLUMN", help="Sort by this column; -COLUMN puts the highest first.")
@click.option("--columns", "wanted", metavar="A,B", help="Only these columns, in a table, CSV or page.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@click.option(
    "--html",
    metavar="PATH",
    is_flag=False,
    flag_value="",
    help="Write a page with plots; by default into the first run's folder, or with a host into this one.",
)
@json_option
def command(
    runs: tuple[str, ...], sort: str | None, wanted: str | None, as_csv: bool, html: str | None, as_json: bool
) -> None:
    """Show a row for each job of RUN: its swept values, its outcome, its metrics and what it used.

    With several runs, the settings that differ become columns.

    \b
    hpcjobs report --sort -accuracy --columns args.lr,accuracy
    hpcjobs report --html report.html
    hpcjobs report 4711 4712 4713
    """
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    result = api.report(*runs, sort=sort, columns=[name.strip() for name in wanted.split(",")] if wanted else ())
    report(result.findings)
    if html is not None and (channel := laptop()):
        from hpcjobs.cli.outputs import for_laptop

        with for_laptop(channel, "page", result.as_json()["runs"]) as folder:
            result.write_html(folder / "page")
    elif html is not None:
        tell(f"wrote {result.write_html(html)}")
    if as_json:
        print_json(result.as_json())
    elif as_csv:
        click.echo(result.as_csv().encode(errors="replace"), nl=False)
    elif html is None:
        click.echo(result.as_text())
        if all(row.get("cpu_percent") is None for row in result.rows):
            tell(
                "CPU and memory use are not known: that needs Slurm's accounting, and an ended job that it has sampled"
            )


def on_laptop(channel: "LoginNode", message: "Message") -> None:
    from hpcjobs.cli.outputs import own_parameters, received, write_all
    from hpcjobs.remote.files import checked_run_id

    runs, files = received(message)
    usual = f"{'comparison' if runs[1:] else 'report'}-{checked_run_id(runs[0])}.html"
    path = Path(own_parameters(command, channel)["html"] or usual)
    write_all({path: files["page"]})
    tell(f"wrote {path}")
