"""The snapshot of a run that has been submitted: comparing it with its source, renewing it, and copying it."""

import filecmp
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hpcjobs.backends import Report
from hpcjobs.core.findings import Place, note, warning
from hpcjobs.core.locations import home, is_real_folder
from hpcjobs.core.mirrors import copy_empty_folders
from hpcjobs.core.permissions import group_of_new_files
from hpcjobs.lifecycle import git
from hpcjobs.lifecycle.dispatch import Move
from hpcjobs.lifecycle.links import is_within
from hpcjobs.lifecycle.manifest import Manifest, is_link, read_manifest, stamp_of, time_taken, write_manifest
from hpcjobs.lifecycle.snapshot import MAX_FILES, all_files, copy_all, copy_file, listed
from hpcjobs.runs.folder import CODE, Run

_PROGRAMS = (".py", ".sh")  # No job saves its work in these.


def source_of(run: Run) -> Path:
    """The folder that `code` is a copy of."""
    return Path((run.record.code or {})["source"])


def workdir_of(folder: Path) -> Path:
    """The job's working folder, as a path within `code`."""
    return Path(os.readlink(folder / "workdir")).relative_to(CODE)


def changed_in_source(run: Run) -> list[Path]:
    """The files that were edited or removed since the snapshot, and the programs that are new."""
    root, code, manifest = source_of(run), run.path / CODE, read_manifest(run)
    changed = [
        root / name
        for name, stamp in manifest.items()
        if not is_link(stamp) and ".pixi/" not in name and stamp_of(root / name) != stamp
        if not _have_same_content(root / name, code / name)
    ]
    if not os.access(root, os.R_OK | os.X_OK):
        return changed
    skipped = {run.path.parent, home().resolve(), *(root / name for name, stamp in manifest.items() if is_link(stamp))}
    skipped, taken = {path for path in skipped if root in path.parents}, time_taken(run)
    present = git.code_files(root) if git.repository_of(root) else all_files(root, skipped)
    for path in islice(present, 2 * MAX_FILES):
        is_unknown = path.suffix in _PROGRAMS and str(path.relative_to(root)) not in manifest
        if is_unknown and not is_within(path, skipped) and path.lstat().st_mtime > taken:
            changed.append(path)
    return sorted(changed, key=lambda path: (path.suffix not in _PROGRAMS, path))


def _have_same_content(one: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def renewal(run: Run, fresh: Path, replaced: Path, report: Report) -> list[Move]:
    """What puts the snapshot `fresh` in the place of the run's own, around the files that its jobs have written."""
    merger = _Merger(read_manifest(run), run.path / CODE, fresh, replaced)
    moves = list(merger.moves(Path()))
    if merger.in_the_way:
        message = f"the job wrote {listed(merger.in_the_way, Path())}, so the source's version is not taken"
        fix = "to take it, remove the job's from the snapshot, and resume with `--code current`"
        report(warning("kept-in-snapshot", Place(str(run.path / CODE)), message, fix))
    return moves


class _Merger:
    def __init__(self, manifest: Manifest, code: Path, fresh: Path, replaced: Path) -> None:
        self.manifest, self.code, self.fresh, self.replaced = manifest, code, fresh, replaced
        self.folders = {folder for name in manifest for folder in Path(name).parents}
        self.in_the_way: list[Path] = []

    def moves(self, name: Path) -> Iterator[Move]:
        old, new = self.code / name, self.fresh / name
        if is_real_folder(old) and is_real_folder(new):
            if surplus := old.stat().st_mode & ~new.stat().st_mode & 0o077:  # Its source has been closed since.
                old.chmod(old.stat().st_mode & ~surplus)
            for entry in sorted({*os.listdir(old), *os.listdir(new)}):
                yield from self.moves(name / entry)
        elif not os.path.lexists(old):
            yield Move(new, old)
        elif stamp_of(old) and stamp_of(old) == stamp_of(new) and old.lstat().st_mode == new.lstat().st_mode:
            return
        elif self._is_code(name):
            yield Move(old, self.replaced / name)
            yield from [Move(new, old)] * os.path.lexists(new)
        elif os.path.lexists(new):
            is_news = is_real_folder(new) or stamp_of(new) != self.manifest.get(str(name))
            self.in_the_way += [name] * (is_news and not _have_same_content(old, new))
        elif is_real_folder(old) and name in self.folders:
            for entry in sorted(os.listdir(old)):
                yield from self.moves(name / entry)

    def _is_code(self, name: Path) -> bool:
        """Whether the job has written nothing there."""
        path = self.code / name
        if is_real_folder(path):
            entries = (name / entry for entry in os.listdir(path) if entry != "__pycache__")
            return name in self.folders and all(map(self._is_code, entries))
        is_program = name.suffix in _PROGRAMS and (str(name) in self.manifest or os.path.lexists(self.fresh / name))
        return is_program or (str(name) in self.manifest and stamp_of(path) == self.manifest[str(name)])


def copy_snapshot(run: Run, folder: Path, report: Report) -> dict[str, Any]:
    """Into a new run's folder, without what the jobs wrote. Returns what that run's record keeps of it."""
    root, code, manifest = source_of(run), run.path / CODE, read_manifest(run)
    altered = [name for name, stamp in manifest.items() if stamp_of(code / name) != stamp]
    restored = {name for name in altered if not is_link(manifest[name]) and stamp_of(root / name) == manifest[name]}
    files = [code / name for name in manifest if name not in restored and stamp_of(code / name)]
    copy_all(files, [], code / workdir_of(run.path), code, folder / CODE)
    copy_empty_folders(root, folder / CODE)
    for name in restored:
        (folder / CODE / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        copy_file(root / name, folder / CODE / name, group_of_new_files(folder))
    (folder / "workdir").symlink_to(CODE / workdir_of(run.path))
    write_manifest(folder)
    place = Place(str(code))
    report(note("snapshot", place, f"the job runs in a copy of the snapshot of run {run.id}", ""))
    if lost := [Path(name) for name in altered if name not in restored]:
        message = f"{listed(lost, Path())} changed in this snapshot after it was taken, and the copy has those changes"
        report(warning("kept-in-snapshot", place, message, "to start from the source, add `--code current`"))
    return dict(run.record.code or {})
