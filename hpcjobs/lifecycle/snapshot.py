"""A copy of the code as it is at submission, so that edits do not reach a job that waits or requeues."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcjobs.backends import Report
from hpcjobs.checks.registry import not_ignored
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Changes, Finding, Refusal, counted, note, refusal, warning
from hpcjobs.core.locations import holds_no_code, home
from hpcjobs.core.mirrors import copy_empty_folders
from hpcjobs.core.permissions import group_of_new_files, mode_for_group, widest_mode
from hpcjobs.core.units import slurm_memory
from hpcjobs.lifecycle import git
from hpcjobs.lifecycle.links import MOST_LINKS, Sorting, gathered, is_within
from hpcjobs.lifecycle.manifest import write_manifest
from hpcjobs.lifecycle.outputs import named_paths
from hpcjobs.planning.installed_torch import environment_prefix, local_path, locator
from hpcjobs.planning.job import Job
from hpcjobs.planning.projects import locked_project, project_root
from hpcjobs.runs.folder import CODE

MAX_FILES = 20_000

_NEVER_CODE = (".git", "__pycache__", ".pixi")
_MOST_NAMED, _MOST_RECORDED = 5, 100


def take_snapshot(all_jobs: Sequence[Job], run_folder: Path, report: Report, below: str = "") -> dict[str, Any]:
    """What the run's record keeps of its code. If a job has `snapshot`, the code is copied first.

    `below` is a subfolder, for a copy that is put in its place later.
    """
    jobs = [job for job in all_jobs if job.snapshot]
    source = _source(jobs) if jobs else (local_path(".", all_jobs[0].recipe, os.environ) or Path()).resolve()
    top, skipped = git.repository_of(source), (run_folder.parent.resolve(), home().resolve())
    commit, dirty = git.commit_of(top, skipped) if top else (None, None)
    code = {"source": str(top or source), "commit": commit, "dirty": dirty, "snapshot": bool(jobs)}
    if not jobs:
        return code
    named = (local_path(text, job.recipe, os.environ) for job in all_jobs for text in job.recipe.env_file)
    env_files = {path.resolve() for path in named if path}
    return code | _copy(jobs, source, top, {*skipped, *env_files, run_folder.resolve()}, run_folder / below, report)


def _source(jobs: list[Job]) -> Path:
    job = jobs[0]
    if other := next((each for each in jobs if each.recipe.workdir != job.recipe.workdir), None):
        raise _refusal(other, "a run has one snapshot, and its jobs differ in `workdir`", "use `cd` in `setup` instead")
    source = local_path(".", job.recipe, os.environ)
    if source is None or not source.is_dir():
        raise _refusal(
            job, "the job's `workdir` cannot be found from here, so it cannot be copied", "write its path out"
        )
    return source.resolve()


def _copy(
    jobs: list[Job], source: Path, top: Path | None, skipped: set[Path], run_folder: Path, report: Report
) -> dict[str, Any]:
    """Into `code`, with `workdir` as a link to the job's folder in it."""
    projects = _projects(jobs)
    root = top or next(folder for folder in (*reversed(source.parents), source) if folder in (*projects, source))
    sorting = Sorting(jobs, source, root)
    # pixi looks for its environments beside the manifest.
    for_pixi = [each / ".pixi/envs" for each, job in projects.items() if job.recipe.pixi and each.is_relative_to(root)]
    environments = [path.resolve() for job in projects.values() if (path := environment_prefix(job.recipe, os.environ))]
    not_code = {path for path in (*skipped, *for_pixi, *environments) if root in path.parents}
    not_copied = not_code | sorting.linked | sorting.fresh
    found = git.code_files(root) if top else all_files(root, not_copied)
    files = _within_limits(jobs[0], root, (path for path in found if not is_within(path, not_copied)))
    ignored = [path for path in git.ignored_entries(root, MOST_LINKS) if not is_within(path, not_copied)] if top else []
    wanted, left_out = sorting.sorted(gathered(ignored, files, source))
    # A guess is not worth more links than a snapshot may have.
    kept_out = sorting.fresh.union(sorting.written.intersection(left_out) if len(wanted) <= MAX_FILES else ())
    links = gathered([*for_pixi, *wanted], files, source, kept_out)
    links, beyond = links[:MAX_FILES], links[MAX_FILES:]
    linked = set(links)
    left_out = beyond + [path for path in left_out if not is_within(path, linked)]
    files = [path for path in files if not is_within(path, linked)]
    copy_all(files, links, source, root, run_folder / CODE)
    copy_empty_folders(root, run_folder / CODE)
    for path in linked.intersection(for_pixi):
        # pixi finds a detached environment by the project's path, which differs here.
        settings = run_folder / CODE / path.relative_to(root).with_name("config.toml")
        write_atomically(settings, "detached-environments = false\n")
    workdir = CODE / source.relative_to(root)
    (run_folder / "workdir").symlink_to(workdir)
    write_manifest(run_folder)
    data = [path for path in links if path not in for_pixi]
    report(_taken(jobs[0], root, len(files), listed(data, source), listed(left_out, source)))
    missed = (each for job in jobs for each in not_ignored(job, _left_behind(job, sorting, run_folder / workdir)))
    for finding in dict.fromkeys(missed):
        report(finding)
    recorded = [str(path.relative_to(root)) for path in left_out[:_MOST_RECORDED]]
    return {"source": str(root), "files": len(files), "left_out": recorded}


def _projects(jobs: list[Job]) -> dict[Path, Job]:
    """The uv and pixi projects, by the folder of their lock file."""
    distinct = {locked: job for job in jobs if (locked := locked_project(job.recipe))}
    roots = ((project_root(locked, locator(job.recipe, os.environ)), job) for locked, job in distinct.items())
    return {root: job for root, job in roots if root}


def _refusal(job: Job, message: str, fix: str) -> Refusal:
    place = job.recipe.origins.place("snapshot", "requeue")
    return refusal("snapshot-refused", place, message, f"{fix}, or write `snapshot: false`")


def _taken(job: Job, root: Path, files: int, links: str, left_out: str) -> Finding:
    parts = [f"the job runs in a snapshot of {root} ({counted(files, 'file')})"]
    if job.recipe.snapshot is None:
        parts[0] += ", because it has `requeue`"
    parts += [f"linked to the originals: {links}"] if links else []
    parts += [f"left out, as earlier output: {left_out}"] if left_out else []
    fixes = ["if the job must not change a linked path, write `snapshot: {fresh: [PATH]}`"] if links else []
    fixes += ["if it reads what is left out, write `snapshot: {link: [PATH]}`"] if left_out else []
    return note("snapshot", job.recipe.origins.place("snapshot", "requeue"), "; ".join(parts), "; ".join(fixes))


def listed(paths: list[Path], source: Path) -> str:
    names = ", ".join(os.path.relpath(path, source) for path in paths[:_MOST_NAMED])
    return f"{names} and {len(paths) - _MOST_NAMED:,} more" if paths[_MOST_NAMED:] else names


def all_files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    """Without git to ask, environments, caches and other runs are left out."""
    for path in sorted(root.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and path.name not in _NEVER_CODE and path not in skipped and not holds_no_code(path):
            yield from all_files(path, skipped)


def _within_limits(job: Job, root: Path, paths: Iterator[Path]) -> list[Path]:
    most = job.snapshot.max_size if job.snapshot else 0
    sizes: dict[Path, int] = {}
    total = 0
    for path in paths:
        sizes[path] = path.lstat().st_size
        total += sizes[path]
        if total > most * 1024**2 or len(sizes) > MAX_FILES:
            excess = f"{MAX_FILES:,} files" if len(sizes) > MAX_FILES else slurm_memory(most)
            largest = max(sizes, key=sizes.__getitem__).relative_to(root)
            message = f"a snapshot of {root} would hold more than {excess}; the largest file so far is {largest}"
            fix = "add data and results to .gitignore or to `snapshot: {link: [PATH]}`, raise `snapshot.max_size`"
            raise _refusal(job, message, fix)
    return list(sizes)


def copy_all(files: list[Path], links: list[Path], workdir: Path, root: Path, code: Path) -> None:
    """No folder or file of the copy is more open than its source, even for a moment."""
    group = group_of_new_files(code.parent)
    code.mkdir(widest_mode([root], code.parent))
    folders = {folder for path in (*files, *links, workdir / "-") for folder in path.relative_to(root).parents}
    for folder in sorted(folders - {Path()}):
        (code / folder).mkdir(mode_for_group((root / folder).stat(), group) | 0o700)
    for path in links:
        (code / path.relative_to(root)).symlink_to(path)
    for path in files:
        if path.is_symlink():
            _copy_link(path, root, code)
        else:
            copy_file(path, code / path.relative_to(root), group)


def copy_file(path: Path, target: Path, group: int) -> None:
    found = path.stat()
    target.touch(0o600)
    shutil.copyfile(path, target)
    target.chmod(mode_for_group(found, group))
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def _copy_link(path: Path, root: Path, code: Path) -> None:
    target = code / path.relative_to(root)
    # A link within the code follows the copy; one that leaves it, as to a data set, keeps its target.
    pointed = Path(os.path.normpath(path.parent / os.readlink(path)))
    is_inside = pointed.is_relative_to(root)
    target.symlink_to(os.path.relpath(code / pointed.relative_to(root), target.parent) if is_inside else pointed)


def _left_behind(job: Job, sorting: Sorting, copy: Path) -> Iterator[Finding]:
    place = job.recipe.origins.place("args", "run")
    for word in dict.fromkeys(word for _, word in named_paths(job)):
        path = Path(os.path.normpath(sorting.source / word))
        if not os.path.exists(path) or os.path.exists(copy / word) or is_within(path, sorting.written | sorting.fresh):
            continue
        message = f"the job names {word}, which the snapshot leaves out"
        if sorting.root not in path.parents:
            yield warning("not-in-snapshot", place, message, f"write $HPCJOBS_SOURCE_DIR/{word}, or `snapshot: false`")
        else:
            fix = f"if it reads that, write `snapshot: {{link: [{word}]}}`; if each run makes its own, use `fresh`"
            linked = [*(job.snapshot.link if job.snapshot else ()), word]
            yield warning("not-in-snapshot", place, message, fix, Changes({"snapshot.link": linked}))
