import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, report
from hpcjobs.core.findings import Finding, Place, counted
from hpcjobs.remote.link import laptop

if TYPE_CHECKING:
    from hpcjobs.remote.channel import Message
    from hpcjobs.remote.client import LoginNode


@click.command("pull", short_help="Fetch a run's results and logs.")
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("-o", "--output", metavar="FOLDER", help="Put them here; by default in a folder named after the run.")
@click.option("--checkpoints", "--all", is_flag=True, help="Fetch checkpoint files above 10 MiB too.")
@json_option
def command(run: str | None, output: str | None, checkpoints: bool, as_json: bool) -> None:
    """Fetch the results and logs of RUN, by default the latest. On the login node itself, copy them.

    Given again, it fetches only what is new, and carries on after a break. It replaces no file of yours.

    \b
    hpcjobs pull train
    hpcjobs --host lumi pull 4711 -o results/baseline --checkpoints
    """
    from hpcjobs.api.pulling import pull_here, pulled, results_of
    from hpcjobs.remote.download import Downloaded
    from hpcjobs.remote.files import Offer, size_text

    results = results_of(run, checkpoints)
    if channel := laptop():
        channel.send("pull", [results.run.id, results.files])
        folder, (fetched, size, said) = Offer(results.paths).serve(channel).data
        findings = [Finding(rule, severity, Place(*place), *texts) for rule, severity, place, *texts in said]
        done = pulled(results, Path(folder), Downloaded(fetched, size, findings))
    else:
        done = pull_here(results, output, shows_progress=True)
    report(done.findings)
    if as_json:
        print_json(done.as_json())
    elif done.fetched:
        click.echo(f"fetched {counted(len(done.fetched), 'file')} ({size_text(done.bytes)}) into {done.dir}")
    else:
        click.echo(f"nothing new was fetched into {done.dir}")
    sys.exit(1 if any(finding.severity == "error" for finding in done.findings) else 0)


def on_laptop(channel: "LoginNode", message: "Message") -> None:
    from hpcjobs.cli.outputs import own_parameters
    from hpcjobs.remote.download import download, folder_for
    from hpcjobs.remote.files import asking

    run, files = message.data
    folder = folder_for(run, own_parameters(command, channel)["output"])
    channel.send("pulled", [str(folder), download(asking(channel), run, files, folder, shows_progress=True)])
