import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, report, tell
from hpcjobs.cli.retries import retry_lines


@click.command("why", short_help="Say why a job failed or still waits.")
@click.argument("subject", metavar="[RUN|LOGFILE]", required=False, shell_complete=completion.runs_and_logs)
@json_option
def command(subject: str | None, as_json: bool) -> None:
    """Say why RUN failed or still waits, or what went wrong in any LOGFILE. The root cause comes first.

    \b
    hpcjobs why
    hpcjobs why slurm-4711.out
    """
    diagnosis = api.why("/dev/stdin" if subject == "-" else subject)
    status = diagnosis.status
    report(status.findings if status else ())
    retries = retry_lines(status) if status else []
    if as_json:
        print_json(
            {"causes": [cause._asdict() for cause in diagnosis.causes], **({"retries": retries} if retries else {})}
        )
    elif diagnosis.causes:
        print_causes(diagnosis)
    elif status and retries:
        click.echo("\n".join([f"run {status.run} is {status.state}", *retries]))
    elif status:
        tell(f"run {status.run} is {status.state}, and shows no sign of a failure")
    else:
        tell("no sign of a failure was found in this log")


def print_causes(diagnosis: api.Diagnosis, to_errors: bool = False) -> None:
    for index, cause in enumerate(diagnosis.causes):
        source = f"{cause.file}:{cause.line}: " if cause.file and cause.line else ""
        text = f"{'also' if index else 'cause'}: {cause.cause}\n  evidence: {source}{cause.evidence}"
        click.echo(f"{text}\n  fix: {cause.fix}" if cause.fix else text, err=to_errors)
    for line in retry_lines(diagnosis.status) if diagnosis.status else ():
        click.echo(line, err=to_errors)
