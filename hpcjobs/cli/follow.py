"""What `submit`, `resume` and `logs` print while they follow a run."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import click

from hpcjobs import api
from hpcjobs.cli.common import print_json, report, tell
from hpcjobs.cli.why import print_causes
from hpcjobs.remote.link import laptop

wait_option = click.option("--wait", is_flag=True, help="Follow the log, and exit with the job's outcome.")


class Printer:
    """A run's logs, with its changes of state between them if `tells_state`."""

    def __init__(self, stream: TextIO, tells_state: bool) -> None:
        self.stream, self.tells_state = stream, tells_state
        self.has_several, self.last_state = False, ""
        self.last_file: Path | None = None
        self.reported: set[api.Finding] = set()

    def status(self, status: api.Status) -> None:
        if channel := laptop():
            channel.following(status.run)
        self.has_several = len(status.jobs) > 1
        self.findings(status)
        reason = next((job.reason for job in status.jobs if job.state == status.state and job.reason), None)
        state = f"{status.state} ({reason})" if reason else status.state
        if self.tells_state and state != self.last_state and not all(job.ended for job in status.jobs):
            tell(f"run {status.run}: {state}")
        self.last_state = state

    def findings(self, status: api.Status) -> None:
        report(finding for finding in status.findings if finding not in self.reported)
        self.reported.update(status.findings)

    def log(self, path: Path, chunk: bytes) -> None:
        if self.has_several and path != self.last_file:
            tell(f"==> {path} <==")
        self.last_file = path
        self.stream.buffer.write(chunk)
        self.stream.flush()


def announce(run: api.Run, as_json: bool, wait: bool, more: Mapping[str, object] = {}) -> None:
    """`more` is added to the JSON."""
    jobs = [{"id": job_id, "log": str(log)} for job_id, log in run.logs.items()]
    summary = f"submitted run {run.id} as job {', '.join(run.job_ids)}\nfolder: {run.dir}\nlog: {jobs[0]['log']}"
    if wait:
        tell(summary)
        _wait(run, as_json, more)
    elif as_json:
        print_json({"run": run.id, "dir": str(run.dir), "jobs": jobs, **more})
    else:
        click.echo(summary)


def _wait(run: api.Run, as_json: bool, more: Mapping[str, object]) -> None:
    printer = Printer(sys.stderr if as_json else sys.stdout, tells_state=True)
    try:
        status = api.follow(run, latest_only=True, on_log=printer.log, on_status=printer.status)
    except KeyboardInterrupt:
        if run.is_local:
            api.cancel(run)
        else:
            tell(f"\nthe job goes on; to end it: hpcjobs cancel {run.id}")
        raise
    if as_json:
        print_json({**status.as_json(), **more})
    tell(f"run {run.id}: {status.state}")
    if status.state != "COMPLETED":
        print_causes(api.why(run), to_errors=True)
        sys.exit(1)
