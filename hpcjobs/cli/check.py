import os
import sys
from typing import Any

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, recipe_options, suggest_host, tell
from hpcjobs.core.findings import Finding, counted

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


@click.command("check", short_help="Find what would fail, before the queue.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, shell_complete=completion.recipes_and_scripts)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--live", is_flag=True, help="Also ask Slurm, and look into the job's environment.")
@click.option(
    "--format", "form", type=click.Choice(["text", "github"]), help="github adds annotations, as under GitHub Actions."
)
@json_option
@recipe_options
def command(
    paths: tuple[str, ...],
    strict: bool,
    live: bool,
    form: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    """Check recipes, profiles and sbatch scripts, or folders of them. Nothing is submitted or run.

    \b
    hpcjobs check train.yaml --cluster komondor
    hpcjobs check job.sh
    hpcjobs check --strict recipes/
    """
    files, findings = api.check_paths(paths, live=live, **options)
    if as_json:
        print_json({"findings": [finding.as_json() for finding in findings]})
    else:
        annotates = form == "github" or (form is None and os.environ.get("GITHUB_ACTIONS") == "true")
        for finding in findings:
            click.echo(f"{finding}\n{_annotation(finding)}" if annotates else finding)
    suggest_host(findings)
    errors, warnings = (sum(finding.severity == kind for finding in findings) for kind in ("error", "warning"))
    tell(f"checked {counted(len(files), 'file')}: {counted(errors, 'error')}, {counted(warnings, 'warning')}")
    sys.exit(1 if errors or (strict and warnings) else 0)


def _annotation(finding: Finding) -> str:
    """As GitHub Actions shows it on a pull request's lines."""
    file = os.path.relpath(finding.file, os.environ.get("GITHUB_WORKSPACE") or ".")
    place = {"file": file, "line": str(finding.line or 1)} if os.path.isfile(finding.file) else {}
    properties = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in {**place, "title": finding.rule}.items())
    message = f"{finding.message}\nfix: {finding.fix}" if finding.fix else finding.message
    return f"::{_LEVELS[finding.severity]} {properties}::{_escaped(message)}"


def _escaped(text: str, more: str = "") -> str:
    return "".join(f"%{ord(char):02X}" if char in f"%\r\n{more}" else char for char in text)
