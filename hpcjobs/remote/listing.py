"""On the laptop: which folder is the project, and which of its files travel."""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.files import MAX_FILE_BYTES
from hpcjobs.core.findings import Place, refusal
from hpcjobs.core.locations import holds_no_code, home
from hpcjobs.core.mirrors import MOST_BYTES, MOST_FILES, portable
from hpcjobs.lifecycle.git import ask_git, repository_of
from hpcjobs.lifecycle.ignoring import GitView, no_git
from hpcjobs.lifecycle.outputs import looks_like_output
from hpcjobs.remote.files import digest_of, size_text
from hpcjobs.runs.folder import RECORD

_CLUTTER = {".git", ".DS_Store", "__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_MARKS_OF_A_PROJECT = (("uv.lock", "pixi.lock"), ("pyproject.toml", "pixi.toml", ".gitignore"))  # The surer first.


class Entry(NamedTuple):
    mode: int
    size: int
    content: str  # A file's digest, or a link's target.

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def matches(self, other: "Entry | None") -> bool:
        """Whatever their permissions are."""
        return other is not None and (stat.S_IFMT(self.mode), self.content) == (stat.S_IFMT(other.mode), other.content)


def entry_of(path: Path, found: os.stat_result) -> Entry:
    if stat.S_ISREG(found.st_mode):  # A log may have grown since.
        return Entry(found.st_mode, found.st_size, digest_of(path, found.st_size))
    return Entry(found.st_mode, 0, portable(os.readlink(path)) if stat.S_ISLNK(found.st_mode) else "")


def is_too_wide(folder: Path) -> bool:
    """A home folder holds keys and mail, even if it is a repository."""
    return Path.home().resolve().is_relative_to(folder)


def project_of(folder: Path) -> Path:
    if (top := repository_of(folder)) and not is_too_wide(top):
        return top
    above = [each for each in (folder, *folder.parents) if not is_too_wide(each)]
    # A repository that ignores this folder is not its project, nor is anything above that.
    if top := next((each for each in above if os.path.exists(each / ".git")), None):
        if ask_git(top, "rev-parse") is None:
            raise no_git(top)
        above = above[: above.index(top)]
    marked = (each for marks in _MARKS_OF_A_PROJECT for each in above if any(os.path.isfile(each / m) for m in marks))
    root = next(marked, folder)
    ignored = GitView(root).ignored if root != folder and os.path.isfile(root / ".gitignore") else ()
    return folder if any(map(folder.is_relative_to, ignored)) else root


class Listing:
    """`entries` has each file, link and folder by its name in the project. `ignored` has what was left out."""

    def __init__(self, root: Path) -> None:
        self.root, self._own = root, home().resolve()
        self.entries: dict[str, Entry] = {}
        self.paths: dict[str, Path] = {}
        self.ignored: list[Path] = []

    def add_all(self) -> None:
        self._add(self._below(self.root, None))

    def add_named(self, words: Sequence[str]) -> None:
        """Only the files that these words name, and those that they name in turn. None is hidden."""
        named = self._named(words)
        texts = (path.read_text(errors="replace") for path in named if path.stat().st_size < MAX_FILE_BYTES)
        self._add(iter({*named, *self._named(re.findall(r"""[^\s'",=\[\]{}]+""", "\n".join(texts)))}))

    def add_folder(self, folder: Path) -> None:
        while folder != self.root and (name := self.name_of(folder)) not in self.entries:
            self.entries[name] = entry_of(folder, folder.lstat())
            folder = folder.parent

    def name_of(self, path: Path) -> str:
        return portable(str(path)[len(str(self.root).rstrip("/")) + 1 :])

    def _named(self, words: Sequence[str]) -> list[Path]:
        paths = {Path(os.path.realpath(self.root / word)) for word in words if os.path.isfile(self.root / word)}
        return [path for path in paths if self.root in path.parents and "/." not in f"/{self.name_of(path)}"]

    def _add(self, paths: Iterator[Path]) -> None:
        """Nothing is read before the project is known to be of a sensible size."""
        found: dict[Path, os.stat_result] = {}
        total = 0
        for path in paths:
            with _reading(path):
                facts = path.lstat()
                self.add_folder(path if stat.S_ISDIR(facts.st_mode) else path.parent)
                if stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                    found[path], total = facts, total + facts.st_size
            if total > MOST_BYTES or len(found) > MOST_FILES:
                self._refuse_size(found, by_count=total <= MOST_BYTES)
        for path, facts in found.items():
            with _reading(path):
                name = self.name_of(path)
                self.entries[name], self.paths[name] = self._entry(path, facts), path

    def _entry(self, path: Path, found: os.stat_result) -> Entry:
        entry = entry_of(path, found)
        if stat.S_ISLNK(entry.mode) and entry.content.startswith("/"):
            target = Path(os.readlink(path))
            target = Path(os.path.realpath(target.parent), target.name)
            if target.is_relative_to(self.root):  # It follows the project.
                return entry._replace(content=portable(os.path.relpath(target, path.parent)))
        return entry

    def _refuse_size(self, found: dict[Path, os.stat_result], by_count: bool) -> None:
        shares: Counter[str] = Counter()
        for path, facts in found.items():
            shares[path.relative_to(self.root).parts[0]] += 1 if by_count else facts.st_size
        limit = f"{MOST_FILES:,} files" if by_count else size_text(MOST_BYTES)
        message = f"the project has more than {limit} to send; the largest part so far is {shares.most_common(1)[0][0]}"
        fix = "add data and results to .gitignore, or give the command in a folder that holds only the project"
        raise refusal("project-too-large", Place(str(self.root)), message, fix)

    def _below(self, folder: Path, git: GitView | None) -> Iterator[Path]:
        """The names are the disk's. Git only says which of them are ignored."""
        if git is None or git.is_repository(folder):
            has_rules = os.path.exists(folder / ".git") or os.path.isfile(folder / ".gitignore")
            git = GitView(folder) if has_rules else None
            self.ignored += git.ignored if git else ()
        inside = []
        with _reading(folder), os.scandir(folder) as entries:
            inside = sorted((each.name, each.is_dir(follow_symlinks=False)) for each in entries)
        for path, is_folder in ((folder / name, is_folder) for name, is_folder in inside if name not in _CLUTTER):
            if git and not git.keeps(path, is_folder):
                # A job may write there. But with an empty folder for its data, it would fail only after the queue.
                if is_folder and git.ignores_only_contents(path) and looks_like_output(path, (path.name,)):
                    yield path
            elif self._is_left_out(path, is_folder, git):
                self.ignored.append(path)
            else:
                yield path
                yield from self._below(path, git) if is_folder else ()

    def _is_left_out(self, path: Path, is_folder: bool, git: GitView | None) -> bool:
        """An environment works only where it was made. A tracked folder only looks like a run's, or is meant to be."""
        if path == self._own or path.parts[-2:] == (".pixi", "envs"):
            return True
        if not is_folder:
            return False
        if not git and os.path.isfile(ignore := path / ".gitignore") and ignore.read_bytes().split()[-1:] == [b"*"]:
            return True  # As `pull` writes it. That needs no git.
        return holds_no_code(path) and not (git and git.tracks(path / RECORD))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # An editor has removed its temporary file.
        pass
    except PermissionError:
        fix = "change its permissions, or add it to .gitignore"
        raise refusal("not-sent", Place(str(path)), "you may not read this to send it", fix) from None
