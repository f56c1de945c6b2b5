"""Handing a command line to a login node."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

import click

from hpcjobs.remote.routing import Route, route, route_to
from hpcjobs.spec.config import load_config

_UNREACHABLE = 255  # As from ssh. 1 would say that the job has failed.


def run_on_its_host(context: click.Context, arguments: list[str], command: Callable[[], click.Command | None]) -> None:
    """Returns only if the command is for this machine."""

    def parameters() -> dict[str, Any]:
        found = command()
        return found.make_context(arguments[0], arguments[1:], context, resilient_parsing=True).params if found else {}

    if found := route(context.params["host"], arguments, parameters):
        sys.exit(_run(found))


def output_on(alias: str, arguments: Sequence[str]) -> str:
    output = io.BytesIO()
    if status := _run(route_to(alias, load_config(with_runs_dir=False), list(arguments)), output):
        sys.exit(status)
    return output.getvalue().decode()


def _run(found: Route, output: IO[bytes] | None = None) -> int:
    from hpcjobs.remote.ssh import Session, Unreachable

    # A stream that the shell has closed is None.
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    try:
        with contextlib.closing(Session(found.alias, found.host)) as session:
            from hpcjobs.remote.client import run_remotely  # While ssh logs in.

            return run_remotely(session, found, output)
    except Unreachable as problem:
        click.echo(problem, err=True)
        return _UNREACHABLE
