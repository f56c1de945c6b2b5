"""What git knows of a folder. For the copy of a laptop's project, that is what git knew on the laptop."""

import os
import subprocess
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

from hpcjobs.core.locations import is_real_folder
from hpcjobs.core.mirrors import mirror_at, mirror_of


def ask_git(folder: Path, *arguments: str) -> str | None:
    try:
        result = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(result.stdout)


def repository_of(folder: Path) -> Path | None:
    """Its top folder. A folder that the repository ignores is no part of it."""
    if (mirror := mirror_of(folder)) and mirror.holds(folder):
        return mirror.root
    top = ask_git(folder, "rev-parse", "--show-toplevel")
    return Path(top.rstrip("\n")) if top and ask_git(folder, "check-ignore", "-q", ".") is None else None


def commit_of(top: Path, skipped: tuple[Path, ...]) -> tuple[str | None, bool | None]:
    """The commit, and whether the files differ from it."""
    if mirror := mirror_at(top):
        record = mirror.record()
        return record.get("commit"), record.get("dirty")
    but = [f":(exclude,literal){path.relative_to(top)}" for path in skipped if top in path.parents]
    commit, changes = (
        ask_git(top, "rev-parse", "--verify", "-q", "HEAD"),
        ask_git(top, "status", "--porcelain", "--", *but),
    )
    return commit and commit.strip(), None if changes is None else bool(changes)


def code_files(top: Path) -> Iterator[Path]:
    """Tracked and new files as they are on disk. Git lists a submodule as one entry."""
    if mirror := mirror_at(top):
        yield from (path for path, is_sent in mirror.contents() if is_sent)
        return
    for path in (top / name for name in ls_files(top, "--cached", "--others") or ()):
        if is_real_folder(path):
            yield from code_files(path) if (path / ".git").exists() else ()
        elif os.path.lexists(path):
            yield path


def ignored_entries(top: Path, most: int) -> Iterator[Path]:
    """What the patterns match. A folder of more than `most` such entries and nothing else is given in their place."""
    if mirror := mirror_at(top):
        yield from (path for path, is_sent in mirror.contents() if not is_sent)
        return
    names = sorted(ls_files(top, "--others", "--ignored", "--directory") or ())
    index = 0
    while index < len(names):
        name = names[index]
        inside = bisect_left(names, f"{name[:-1]}0", index) - index - 1 if name.endswith("/") else 0  # 0 follows /.
        # A folder may ignore itself, as uv's environments do.
        if not 0 < inside <= most or f"{name}.gitignore" in names[index : index + inside + 1]:
            yield top / name
            index += inside
        index += 1
    for name in ls_files(top, "--cached", "--others") or ():
        if os.path.exists(top / name / ".git") and not os.path.islink(top / name):
            yield from ignored_entries(top / name, most)


def ls_files(top: Path, *options: str, git_dir: str | None = None) -> list[str] | None:
    """None if git fails. `git_dir` is a repository to use in the place of the folder's own."""
    where = [f"--git-dir={git_dir}", "--work-tree=."] if git_dir else []
    names = ask_git(top, *where, "ls-files", "-z", "--exclude-standard", *options)
    return None if names is None else list(filter(None, dict.fromkeys(names.split("\0"))))
