"""All of the user's runs: making a folder for one, listing them, and finding one again."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from hpcjobs.core.findings import Finding, Place, Refusal, nearest, refusal
from hpcjobs.core.locations import home
from hpcjobs.runs.folder import RECORD, Run

_BEING_MADE_SECONDS = 60
_DATE_DIGITS = 8


def index_folder() -> Path:
    """It holds every run, or a link to it where `runs_dir` puts them elsewhere."""
    return home() / "runs"


def new_run_folder(name: str, parent: Path | None) -> Path:
    """Ids sort by time of submission, and mkdir settles a tie."""
    parent = parent or index_folder()
    if any(char in str(parent) for char in ":\\\n"):
        message = "a run's path cannot hold a colon, a backslash or a line break: Slurm and PYTHONPATH misread them"
        raise refusal("bad-value", Place(str(parent)), message, "set `runs_dir` in your config to another folder")
    for folder in (parent, index_folder()):
        folder.mkdir(parents=True, exist_ok=True)
    while True:
        now = time.time()
        path = parent.resolve() / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 1000):03}-{name}"
        try:
            path.mkdir()
        except FileExistsError:
            continue
        if not parent.samefile(index_folder()):
            (index_folder() / path.name).symlink_to(path)
        return path


def discard(path: Path) -> None:
    """Remove the folder of a run that never reached a backend."""
    shutil.rmtree(path, ignore_errors=True)
    if (index_folder() / path.name).is_symlink():
        (index_folder() / path.name).unlink()


def run_names() -> list[str]:
    """Latest first."""
    folder = index_folder()
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted((name for name in names if name[0].isdigit()), reverse=True)


def all_runs(damaged: list[Finding]) -> Iterator[Run]:
    """Latest first. A run that cannot be read is added to `damaged`, and hides no other."""
    for name in run_names():
        path = index_folder() / name
        try:
            yield Run.open(path)
        except Refusal as refused:
            if not _is_being_made(path):
                damaged.extend(refused.findings)


def _is_being_made(path: Path) -> bool:
    try:
        is_new = time.time() - path.stat().st_mtime < _BEING_MADE_SECONDS
        return is_new and not (path / RECORD).exists() and not (path / "submissions").exists()
    except OSError:
        return not path.is_symlink()


def find_run(reference: str | None, damaged: list[Finding]) -> Run | None:
    """By id, folder, job id, job name (the latest of that name) or the start of an id. With none, the latest run."""
    if reference and os.sep not in reference and reference in run_names():
        return Run.open(index_folder() / reference)
    if reference and os.path.isfile(os.path.join(reference, RECORD)):
        return Run.open(Path(reference))
    for run in all_runs(damaged):
        try:
            if reference is None or run.record.name == reference or _has_job(run, reference.partition("_")[0]):
                return run
        except Refusal as refused:
            damaged.extend(refused.findings)
    return _by_prefix(reference or "")


def _by_prefix(prefix: str) -> Run | None:
    """Fewer digits than a date are a job id, so that a mistyped one never names a run."""
    names = [name for name in run_names() if name.startswith(prefix)] if len(prefix) >= _DATE_DIGITS else []
    if len(names) > 1:
        listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        message = f"the ids of {len(names)} runs start with `{prefix}`: {listed}"
        raise refusal("ambiguous-run", Place(str(index_folder())), message, "give more of the id")
    return Run.open(index_folder() / names[0]) if names else None


def _has_job(run: Run, job_id: str) -> bool:
    return any(queued.id == job_id for submission in run.submissions() for queued in submission.queued)


def no_such_run(reference: str | None) -> Refusal:
    place = Place(str(index_folder()))
    if reference is None:
        return refusal("unknown-run", place, "there are no runs yet", "start one with `hpcjobs submit RECIPE`")
    similar = nearest(reference, run_names()[:200], cutoff=0.8)
    fix = f"did you mean `{similar}`?" if similar else "`hpcjobs status` lists the recent runs"
    if reference and any(name.startswith(reference) for name in run_names()):
        fix += "; the start of an id needs at least its date"
    return refusal("unknown-run", place, f"no run has the id, name or job id `{reference}`", fix)
