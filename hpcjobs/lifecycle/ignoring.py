"""Which of the files on a laptop's disk git ignores."""

import contextlib
import os
import tempfile
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.lifecycle.git import ask_git, ls_files

_SUBMODULE = "160000"


class GitView:
    """Git's verdicts below one folder. Outside a repository an empty one stands in, so that .gitignore works there."""

    def __init__(self, top: Path) -> None:
        with contextlib.ExitStack() as stack:
            empty = None if os.path.exists(top / ".git") else stack.enter_context(tempfile.TemporaryDirectory())
            if empty:
                ask_git(top, "init", "-q", "--bare", "--template=", empty)
            questions = (["--stage"], ["--others"], ["--others", "--ignored", "--directory"])
            staged, new, ignored = (ls_files(top, *options, git_dir=empty) for options in questions)
        if staged is None or new is None or ignored is None:
            raise no_git(top)
        modes = {top / line.partition("\t")[2]: line.split()[0] for line in staged}
        self.ignored = {top / name for name in ignored}
        self._tracked, self._ignored = _folded(modes), _folded(self.ignored)
        self._wanted = self._tracked | _folded(top / name for name in new)
        self._holders = _folded(folder for name in {*map(os.path.dirname, self._wanted)} for folder in _up_from(name))
        self._of_ignored = {os.path.dirname(name) for name in self._ignored}
        nested = (top / name for name in new if name.endswith("/"))
        self._repositories = _folded([*nested, *(path for path, mode in modes.items() if mode == _SUBMODULE)])

    def keeps(self, path: Path, is_folder: bool) -> bool:
        """A file only if git has named it. Git names no empty folder, unless it ignores it."""
        if path in self.ignored:
            return False
        name = _fold(path)
        return name in self._holders or name not in self._ignored if is_folder else name in self._wanted

    def tracks(self, path: Path) -> bool:
        return _fold(path) in self._tracked

    def ignores_only_contents(self, folder: Path) -> bool:
        """As `*.pt` does to a folder of checkpoints."""
        return _fold(folder) in self._of_ignored and _fold(folder / ".gitignore") not in self._ignored

    def is_repository(self, folder: Path) -> bool:
        """One of its own, into which git does not look."""
        return _fold(folder) in self._repositories


def no_git(top: Path) -> Refusal:
    fix = "install git; if you have it, see what `git status` says there"
    return refusal("no-git", Place(str(top)), "git could not tell which files are ignored here", fix)


def _up_from(name: str) -> tuple[Path, ...]:
    return Path(name), *Path(name).parents


def _fold(path: Path) -> str:
    """On macOS, git's name for a file may differ from the disk's in case, or in how its accents are encoded."""
    return unicodedata.normalize("NFC", str(path)).lower()


def _folded(paths: Iterable[Path]) -> set[str]:
    return set(map(_fold, paths))
