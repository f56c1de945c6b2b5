import sys
from pathlib import Path
from typing import Any

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import tell


@click.command("init", short_help="Set up your cluster and write a first recipe.")
@click.argument("path", default="job.yaml", type=click.Path(path_type=Path))
@click.option(
    "--cluster", metavar="PROFILE", shell_complete=completion.profiles, help="Use this profile; detect nothing."
)
@click.option("--account", help="The account to charge.")
@click.option("--force", is_flag=True, help="Replace the recipe and a detected profile, if they are there.")
@click.option("--host", metavar="ALIAS", expose_value=False, help="Set up this machine to drive that login node.")
@click.pass_context
def command(context: click.Context, path: Path, cluster: str | None, account: str | None, force: bool) -> None:
    """Save your cluster and account as defaults, and write a recipe at PATH that submits as it is.

    On a login node, or with --host, the cluster is detected. Questions are asked only at a terminal.

    \b
    hpcjobs init && hpcjobs submit job.yaml --wait
    hpcjobs init --host lumi
    hpcjobs init --cluster lumi --account project_123
    """
    how: dict[str, Any] = {"cluster": cluster, "account": account, "force": force, "say": tell}
    how["ask"] = _ask if sys.stdin.isatty() else None
    verb = "wrote"
    if (alias := context.find_root().params["host"]) is None:
        done = api.init(path, **how)
    else:
        from hpcjobs.api.first_steps import init_with_host
        from hpcjobs.cli.host import output_on

        done, is_new = init_with_host(path, alias, lambda *arguments: output_on(alias, arguments), **how)
        verb = "wrote" if is_new else "kept"
    hint = "" if done.is_complete else "put your own cluster and account in it, then "
    option = "--wait" if done.is_login_node or alias else "--dry-run"
    click.echo(f"{verb} {done.path}; {hint}run: hpcjobs submit {done.path} {option}")


def _ask(question: str, choices: list[str], default: str | None) -> str:
    answer: str = click.prompt(question, type=click.Choice(choices) if choices else str, default=default, err=True)
    return answer
