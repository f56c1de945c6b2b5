"""Preflight for a whole plan: each environment is entered once, however many jobs and points share it."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence

from hpcjobs.checks.preflight.course import CHOOSES_SOFTWARE
from hpcjobs.checks.preflight.entering import entry_of, is_elsewhere, skipped, start_of
from hpcjobs.checks.preflight.inspection import STAND_IN, Inspection, Occasion, Point
from hpcjobs.checks.preflight.session import GaveUp, Session, session_of
from hpcjobs.checks.preflight.syntax import hook_faults
from hpcjobs.checks.registry import for_step, not_ignored
from hpcjobs.core.findings import Finding, in_reading_order
from hpcjobs.core.variables import variables
from hpcjobs.hardware.builds import Build
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan
from hpcjobs.planning.projects import locked_project

__all__ = ["LIVE_SECONDS", "SUBMIT_SECONDS", "Occasion", "builds_inside", "with_preflight"]

SUBMIT_SECONDS = 10
LIVE_SECONDS = 120

_MOST_POINTS = 300


def with_preflight(plan: Plan, known: Sequence[Finding], occasion: Occasion) -> list[Finding]:
    """The findings that are `known` already, and those of preflight that add to them."""
    preflight, found = _Preflight(occasion), []
    with preflight.stack:
        for job, points in _jobs_with_points(plan):
            for finding in not_ignored(job, preflight.findings(job, points)):
                is_softer = job.recipe.exact and finding.severity == "error" and finding.rule != "module-failed"
                found.append(for_step(finding._replace(severity="warning") if is_softer else finding, job, plan))
    told = {(finding.rule, finding.place) for finding in known}
    # What these name is why the environment could not be entered.
    is_explained = any(
        re.fullmatch(r"missing-(workdir|environment|image|env-file)|bad-env-file", rule) for rule, _ in told
    )
    new = [each for each in found if (each.rule, each.place) not in told]
    new = [each for each in new if not (is_explained and each.rule == "preflight-skipped")]
    kept = [each for each in known if not (each.rule == "unknown-torch-build" and preflight.builds)]
    unreadable = {each.place for each in new if each.rule == "syntax-error"}
    kept = [each for each in kept if not (each.rule == "unclosed-quote" and each.place in unreadable)]
    return in_reading_order([*kept, *new])


def builds_inside(plan: Plan) -> list[Build | None]:
    """For each job whose torch only its own Python can tell, as with modules, a container or an active environment."""
    preflight = _Preflight(Occasion(SUBMIT_SECONDS, reads_any_torch=True))
    with preflight.stack:
        for job, points in _jobs_with_points(plan):
            if job.build is None and job.request.gpus.count and not locked_project(job.recipe):  # A sync may change it.
                list(preflight.findings(job, points[:1]))  # They come again when the job is checked.
    return [preflight.builds.get(id(job)) for job in plan.jobs]


class _Preflight:
    def __init__(self, occasion: Occasion) -> None:
        self.occasion, self.deadline = occasion, time.monotonic() + occasion.seconds
        self.stack = contextlib.ExitStack()
        self.sessions: dict[object, Session] = {}
        self.verdicts: dict[str, str] = {}
        self.builds: dict[int, Build] = {}  # By the job's id.
        self.has_given_up = False

    def findings(self, job: Job, points: list[Point]) -> Iterator[Finding]:
        if self.has_given_up:
            return
        yield from hook_faults(job, self.verdicts)
        if not self.occasion.is_local and (cause := is_elsewhere(job)):
            yield skipped(job, cause)
            return
        try:
            for shared, alike in _by_environment(job, points).items():
                yield from self._inspect(job, dict(shared), alike)
        except GaveUp as problem:
            self.has_given_up = time.monotonic() >= self.deadline
            if self.has_given_up:
                yield skipped(
                    job,
                    f"it gave up after {self.occasion.seconds:g} s",
                    "`check --live` waits longer" * (self.occasion.seconds < LIVE_SECONDS),
                )
            else:
                yield skipped(job, str(problem))

    def _inspect(self, job: Job, shared: Point, points: list[Point]) -> Iterator[Finding]:
        entry, folder = entry_of(job, os.environ), str(job.directives.get("chdir", "."))
        used = {name: value for name, value in shared.items() if name in entry.script}
        # The number of threads is all that tells the scripts of jobs apart that differ in size.
        key = (re.sub(r"OMP_NUM_THREADS=\S+", "", entry.script), folder, job.recipe.login_shell, *used.items())
        if key not in self.sessions:
            bash = ["bash", *["-l"] * job.recipe.login_shell, "-c", entry.script]
            start = start_of(job, entry, os.environ, used)
            self.sessions[key] = self.stack.enter_context(session_of(bash, folder, start, self.deadline))
        inspection = Inspection(job, entry, self.sessions[key], self.occasion, self.deadline)
        yield from inspection.findings(_telling(points))
        if inspection.build:
            self.builds[id(job)] = inspection.build


def _jobs_with_points(plan: Plan) -> list[tuple[Job, list[Point]]]:
    points: dict[int, list[Point]] = {}
    for script in plan.scripts:
        for point in script.points or ():
            points.setdefault(id(script.jobs[point.variant]), []).append(point.variables)
    return [(job, points.get(id(job), [{}])) for job in plan.jobs]


def _by_environment(job: Job, points: list[Point]) -> dict[tuple[tuple[str, str], ...], list[Point]]:
    """Points share a shell unless they differ in a variable that the environment depends on."""
    recipe = job.recipe
    keys = (
        key for key in recipe.origins.nodes if re.match(r"workdir|conda|venv|uv|pixi|modules|container|env_file", key)
    )
    deciding = {name for key in keys for name in variables(recipe.origins.spelling(key))}
    for name, value in reversed(recipe.env.items()):
        deciding |= variables(value) if name in deciding or CHOOSES_SOFTWARE.fullmatch(name) else set()
    groups: dict[tuple[tuple[str, str], ...], list[Point]] = {}
    for point in points:
        shared = tuple((name, value if name in deciding else STAND_IN.format(name)) for name, value in point.items())
        groups.setdefault(shared, []).append(point)
    return groups


def _telling(points: list[Point]) -> list[Point]:
    """Of a large sweep, enough points to have each value; of a long run of numbers, its start and its end."""
    if len(points) <= _MOST_POINTS:
        return points
    seen: set[tuple[str, str]] = set()
    chosen: list[Point] = []
    for point in points:
        is_full = len(chosen) >= _MOST_POINTS
        cells = {(name, re.sub(r"\d+", "0", value) if is_full else value) for name, value in point.items()}
        if not cells <= seen:
            seen |= cells
            chosen.append(point)
    return [*chosen, points[-1]]
