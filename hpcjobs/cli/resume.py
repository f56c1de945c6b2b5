import click

from hpcjobs import api
from hpcjobs.api.resuming import Code
from hpcjobs.api.submitting import BackendName
from hpcjobs.backends import BACKENDS
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, set_option, tell
from hpcjobs.cli.follow import announce, wait_option

code_option = click.option(
    "--code",
    type=click.Choice(["snapshot", "current"]),
    default="snapshot",
    help="current takes the source as it is now, in place of the run's snapshot.",
)
no_check_option = click.option("--no-check", is_flag=True, help="Submit even what the checks would refuse.")


@click.command("resume", short_help="Submit a run's unfinished jobs again, with or without a change.")
@click.argument("run", shell_complete=completion.runs)
@set_option
@click.option("--fix", is_flag=True, help="Apply what why and report advise, such as more memory or time.")
@code_option
@no_check_option
@click.option("--backend", type=click.Choice(BACKENDS[:2]), help="Another backend than last time.")
@click.option("--force", is_flag=True, help="Also submit the jobs of which it is not known whether they have ended.")
@wait_option
@json_option
def command(
    run: str,
    assignments: tuple[str, ...],
    fix: bool,
    code: Code,
    no_check: bool,
    backend: BackendName | None,
    force: bool,
    wait: bool,
    as_json: bool,
) -> None:
    """Submit RUN's jobs that did not succeed again, with the same run folder and its checkpoints.

    \b
    hpcjobs resume 4711 --wait
    hpcjobs resume 4711 --fix
    hpcjobs resume 4711 --set time=8h --code current
    """
    resumed = api.resume(
        run, overrides=assignments, fix=fix, code=code, check=not no_check, backend=backend, force=force, notify=tell
    )
    if resumed.job_ids:
        announce(resumed, as_json, wait)
        return
    hint = "; `hpcjobs rerun` runs it again with a change" if assignments or code == "current" else ""
    tell(f"run {resumed.id} is COMPLETED, so there is nothing to resume{hint}")
    if as_json:
        print_json({"run": resumed.id, "dir": str(resumed.dir), "jobs": []})
