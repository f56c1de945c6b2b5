import click

from hpcjobs import api
from hpcjobs.api.resuming import Code
from hpcjobs.api.submitting import BackendName
from hpcjobs.backends import BACKENDS
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, set_option, tell
from hpcjobs.cli.follow import announce, wait_option
from hpcjobs.cli.resume import code_option, no_check_option


@click.command("rerun", short_help="Make a new run from an old one's recipe and code.")
@click.argument("run", shell_complete=completion.runs)
@set_option
@code_option
@no_check_option
@click.option("--backend", type=click.Choice(BACKENDS), help="Another backend than RUN's.")
@click.option("--note", metavar="TEXT", help="A few words about the new run, which status shows.")
@wait_option
@json_option
def command(
    run: str,
    assignments: tuple[str, ...],
    code: Code,
    no_check: bool,
    backend: BackendName | None,
    note: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Submit RUN's recipe and a copy of its snapshot as a new run, which starts without RUN's results.

    \b
    hpcjobs rerun 4711 --set args.seed=2
    hpcjobs rerun train --code current
    """
    new = api.rerun(run, overrides=assignments, code=code, check=not no_check, backend=backend, note=note, notify=tell)
    announce(new, as_json, wait)
