import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import json_option, print_json, print_table, report, tell
from hpcjobs.cli.retries import retry_lines
from hpcjobs.core.units import short_time, slurm_time
from hpcjobs.lifecycle.follow import query_pauses
from hpcjobs.runs.status import TRIAL_NOT_PASSED

_RECENT_RUNS = 50
_MOST_JOB_ROWS = 8
_MOST_IDS = 4
_WIDEST_CELL = 60


def filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Those that `status` and `clean` share."""
    for option in (
        click.option("--here", is_flag=True, help="Only runs submitted from this git repository, or else this folder."),
        click.option("--older-than", metavar="AGE", help="Only runs that ended longer ago than this, such as 30d."),
        click.option("--state", multiple=True, metavar="A,B", help="Only runs in these states, such as failed."),
        click.option("--name", metavar="PATTERN", help="Only runs of this name; * and ? are allowed."),
    ):
        function = option(function)
    return function


@click.command("status", short_help="Show the recent runs, or one.")
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--all", "show_all", is_flag=True, help=f"Every run, not the latest {_RECENT_RUNS}.")
@filter_options
@click.option("--since", metavar="AGE", help="Only runs that were active within this time, such as 12h.")
@click.option("--watch", is_flag=True, help="Keep it up to date until these runs have ended.")
@json_option
def command(run: str | None, show_all: bool, watch: bool, as_json: bool, **filters: Any) -> None:
    """Show the recent runs, or RUN: a run's id or the start of it, its name or folder, or a Slurm job id.

    \b
    hpcjobs status --here --state failed,timeout --since 2d
    hpcjobs status --watch
    hpcjobs status 4711 --json
    """
    is_filtered = any(filters.values())
    if run and is_filtered:
        raise click.UsageError("give RUN or filters, not both")
    if watch and as_json:
        raise click.UsageError("give --watch or --json, not both")

    def look() -> api.Runs:
        if run:
            status = api.status(run)
            return api.Runs([status], status.findings)
        return api.list_runs(None if show_all else _RECENT_RUNS, **filters)

    def show(found: api.Runs) -> None:
        report(found.findings)
        if as_json:
            print_json({"runs": [status.as_json() for status in found.runs]})
        elif run:
            _print_run(found.runs[0])
        elif found.runs:
            heading = ("RUN", "STATE", "JOB", "EXIT", "RESTARTS", "ELAPSED", "NODES", "SET", "NOTE")
            print_table(heading, map(_run_row, found.runs))
        else:
            tell("no run matches" if is_filtered else "there are no runs yet; start one with `hpcjobs submit RECIPE`")

    if watch:
        _watch(look, show)
    else:
        show(look())


def _watch(look: Callable[[], api.Runs], show: Callable[[api.Runs], None]) -> None:
    """A terminal is drawn anew each time. A file gets only the changes of state."""
    before = None
    for pause in query_pauses():
        found = look()
        jobs = [job for status in found.runs for job in status.jobs]
        states = [(job.id, job.state, job.restarts) for job in jobs]
        if sys.stdout.isatty() or states != before:
            click.clear()
            show(found)
        if all(job.ended for job in jobs):
            return
        before = states
        time.sleep(pause)


def tally(jobs: list[api.Job]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(job.state for job in jobs).most_common())


def one_line(text: str | None, width: int | None = _WIDEST_CELL) -> str:
    """Also without what would steer the terminal."""
    line = "".join(char if char.isprintable() else "?" for char in " ".join((text or "").split()))
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def _ids(jobs: list[api.Job]) -> str:
    ids = list(dict.fromkeys((job.id or "?").partition("_")[0] for job in jobs))
    return ",".join(ids) if len(ids) <= _MOST_IDS else f"{ids[0]},...,{ids[-1]}"


def _size(jobs: list[api.Job]) -> tuple[object, object]:
    """The time of the longest job, and the nodes of the largest. One running job gives their names."""
    seconds = max((job.seconds for job in jobs if job.seconds is not None), default=None)
    names = one_line(jobs[0].node_list) if len(jobs) == 1 else None
    nodes = names or max((job.nodes or 0 for job in jobs), default=0) or None
    return None if seconds is None else slurm_time(seconds), nodes


def _overrides(status: "api.Status | api.Attempt", earlier: Mapping[str, str] = {}) -> str:
    return " ".join(f"{key}={value}" for key, value in status.overrides.items() if earlier.get(key) != value)


def _run_row(status: api.Status) -> tuple[object, ...]:
    jobs, is_single = status.jobs, len(status.jobs) == 1
    if is_single:
        notes = [_note(jobs[0])]
    else:
        found = (job.cause or (job.reason if job.reason == TRIAL_NOT_PASSED else None) for job in jobs)
        causes = Counter(filter(None, found)).most_common(1)
        notes = [tally(jobs) or "never submitted", *(cause for cause, _ in causes), _last_output(jobs)]
    if retries := sum(job.retries for job in jobs):
        notes.append("1 retry" if retries == 1 else f"{retries} retries")
    ids, exit_code = (jobs[0].id, jobs[0].exit_code) if is_single else (_ids(jobs), None)
    labels = one_line(_overrides(status)), "; ".join(filter(None, [*notes, one_line(status.note)]))
    return status.run, status.state, ids, exit_code, sum(job.restarts for job in jobs), *_size(jobs), *labels


def _note(job: api.Job) -> str | None:
    return job.cause or ("ask `hpcjobs why`" if job.state == "FAILED" else _last_output([job]) or job.reason)


def _last_output(jobs: list[api.Job]) -> str | None:
    """Of the running job that has been silent the longest."""
    ages = [job.seconds_since_output for job in jobs if job.seconds_since_output is not None]
    if not ages:
        return None
    age = short_time(max(ages) if max(ages) < 60 else max(ages) // 60 * 60)
    return f"last output {'up to ' if ages[1:] else ''}{age} ago"


def _attempt_rows(status: api.Status) -> Iterator[tuple[object, ...]]:
    earlier: Mapping[str, str] = {}
    for attempt in status.attempts:
        scripts = " ".join(str(path.relative_to(status.dir)) for path in dict.fromkeys(attempt.scripts))
        yield attempt.number, *map(one_line, (",".join(attempt.job_ids), _overrides(attempt, earlier), scripts))
        earlier = attempt.overrides


def _print_run(status: api.Status) -> None:
    jobs = status.jobs
    click.echo(f"run {status.run}: {status.state}" + (f" ({tally(jobs)})" if len(jobs) > 1 else ""))
    click.echo(f"folder: {status.dir}")
    for label, text in (("note", status.note), ("set", _overrides(status))):
        if text:
            click.echo(f"{label}: {one_line(text, width=None)}")
    if (code := status.code) and code.get("commit"):
        click.echo(f"code: {code['commit']}" + (" with uncommitted changes" if code.get("dirty") else ""))
    for step in dict.fromkeys(job.step for job in jobs if job.step):
        own = [job for job in jobs if job.step == step]
        click.echo(f"step {step}: {tally(own)} (job {_ids(own)})")
    if len(jobs) > _MOST_JOB_ROWS:
        troubled = [job for job in jobs if job.ended and job.state != "COMPLETED"]
        jobs = sorted(troubled, key=lambda job: job.state == "CANCELLED")[:_MOST_JOB_ROWS]
    rows = [(job.id, job.state, job.exit_code, job.restarts, *_size([job]), _note(job), job.log) for job in jobs]
    if rows:
        print_table(("JOB", "STATE", "EXIT", "RESTARTS", "ELAPSED", "NODES", "NOTE", "LOG"), rows)
    if len(status.attempts) > 1:
        print_table(("ATTEMPT", "JOB", "SET", "SCRIPT"), _attempt_rows(status))
    for line in retry_lines(status):
        click.echo(line)
    if len(jobs) < len(status.jobs):
        tell(f"`hpcjobs report {status.run}` lists every job")
