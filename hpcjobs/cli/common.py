"""What the commands share. Results go to standard output, and all else to standard error."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from hpcjobs.cli import completion
from hpcjobs.core.columns import aligned
from hpcjobs.core.findings import Finding, Refusal
from hpcjobs.remote.link import laptop

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def tell(message: object) -> None:
    click.echo(message, err=True)
    if laptop() and isinstance(message, Finding | Refusal):
        from hpcjobs.remote.project import why_missing

        report(why_missing(message.findings if isinstance(message, Refusal) else [message]))


def suggest_host(findings: Iterable[Finding]) -> None:
    """After a command that makes no connection by itself has missed what the cluster may have."""
    if laptop() or not any(each.rule in ("unset-variable", "unreadable-file") for each in findings):
        return
    from hpcjobs.slurm.environment import is_login_node
    from hpcjobs.spec.config import load_config

    with contextlib.suppress(Refusal):
        hosts = set(load_config(with_runs_dir=False).cluster_hosts.values())
        if hosts and not is_login_node():
            alias = hosts.pop() if len(hosts) == 1 else "ALIAS"
            tell(f"note: this ran here; for the cluster's files and variables, add `--host {alias}`")


def print_json(data: object) -> None:
    try:
        text = json.dumps(data, indent=2, allow_nan=False)
    except ValueError:  # JSON has no NaN or Infinity, so they become null.
        text = json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=2)
    click.echo(text)


def report(findings: Iterable[Finding]) -> None:
    for finding in findings:
        tell(finding)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(aligned(heading, rows))


def _assignments(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        if not re.match(r"[^=.\s]+(\.[^=.\s]+)*=", value):
            raise click.BadParameter(f"`{value}` is not KEY=VALUE; write it like `time=2h` or `args.lr=0.1`")
    return values


set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", callback=_assignments, help="Override a key."
)


def recipe_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes on `options`, the keywords of `api.load`."""

    @click.option(
        "--cluster", metavar="PROFILE", shell_complete=completion.profiles, help="A cluster profile's name or path."
    )
    @set_option
    @click.option("--sweep", multiple=True, metavar="KEY=A,B", help="Run a job for each value; several make a grid.")
    @click.option("--no-user-config", is_flag=True, help="Leave out your config and your own profiles.")
    @functools.wraps(function)
    def with_options(
        cluster: str | None, assignments: tuple[str, ...], sweep: tuple[str, ...], no_user_config: bool, **rest: Any
    ) -> None:
        options = {"cluster": cluster, "overrides": assignments, "sweep": sweep, "user_config": not no_user_config}
        function(options=options, **rest)

    return with_options
