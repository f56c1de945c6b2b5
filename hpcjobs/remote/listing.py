"""On the laptop: which folder is the project, and which of its files travel."""

import contextlib
import os
import re
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.files import MAX_FILE_BYTES
from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.core.locations import MARKS_OF_NO_CODE, home
from hpcjobs.core.mirrors import native, portable
from hpcjobs.lifecycle.git import ask_git, repository_of
from hpcjobs.remote.files import digest_of, size_text
from hpcjobs.runs.folder import RECORD

MOST_FILES, MOST_BYTES = 50_000, 2 * 1024**3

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
    if stat.S_ISREG(found.st_mode):
        return Entry(found.st_mode, found.st_size, digest_of(path))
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
            raise _no_git(top)
        above = above[: above.index(top)]
    marked = (each for marks in _MARKS_OF_A_PROJECT for each in above if any(os.path.isfile(each / m) for m in marks))
    root = next(marked, folder)
    is_ignored = root != folder and any(folder.is_relative_to(path) for path in Listing(root).ignored_in_root())
    return folder if is_ignored else root


class Listing:
    """`entries` has each file, link and folder by its name in the project. `ignored` has what was left out."""

    def __init__(self, root: Path) -> None:
        self.root, self._own = root, home().resolve()
        self.entries: dict[str, Entry] = {}
        self.paths: dict[str, Path] = {}
        self.ignored: list[Path] = []
        self._tracked_runs: set[Path] = set()  # They only look like a run's folder, or are meant to be there.

    def ignored_in_root(self) -> list[Path]:
        if not os.path.isfile(self.root / ".gitignore"):
            return []
        return [self.root / name for name in self._ask(self.root, "--others", "--ignored", "--directory")]

    def add_all(self) -> None:
        self._add(self._below(self.root))
        self._add_empty_folders()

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

    def _add_empty_folders(self) -> None:
        """Git does not list them, and a job may write into one."""
        ignored = set(self.ignored)
        waiting = [self.root, *(self.root / native(name) for name, each in self.entries.items() if each.is_folder)]
        while waiting:
            with os.scandir(waiting.pop()) as inside:
                folders = [Path(each.path) for each in inside if each.is_dir(follow_symlinks=False)]
            for path in folders:
                if not (self.name_of(path) in self.entries or path in ignored or self._is_left_out(path)):
                    self.add_folder(path)
                    waiting += [path] * os.access(path, os.R_OK | os.X_OK)

    def _named(self, words: Sequence[str]) -> list[Path]:
        paths = {Path(os.path.realpath(self.root / word)) for word in words if os.path.isfile(self.root / word)}
        return [path for path in paths if self.root in path.parents and "/." not in f"/{self.name_of(path)}"]

    def _add(self, paths: Iterator[Path]) -> None:
        """Nothing is read before the project is known to be of a sensible size."""
        found: dict[Path, os.stat_result] = {}
        total = 0
        for path in paths:
            found[path] = path.lstat()
            total += found[path].st_size
            if total > MOST_BYTES or len(found) > MOST_FILES:
                self._refuse_size(found, by_count=total <= MOST_BYTES)
        for path, facts in found.items():
            if stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                name = self.name_of(path)
                self.paths[name], self.entries[name] = path, self._entry(path, facts)
                self.add_folder(path.parent)

    def _entry(self, path: Path, found: os.stat_result) -> Entry:
        try:
            entry = entry_of(path, found)
        except PermissionError:
            fix = "change its permissions, or add it to .gitignore"
            raise refusal("unreadable-file", Place(str(path)), "you may not read this file to send it", fix) from None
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

    def _below(self, folder: Path) -> Iterator[Path]:
        ignore = folder / ".gitignore"
        if folder != self.root and os.path.isfile(ignore) and ignore.read_bytes().split()[-1:] == [b"*"]:
            self.ignored.append(folder)
        elif os.path.exists(folder / ".git") or os.path.isfile(ignore):
            yield from self._as_git_sees(folder)
        else:
            for path in sorted(folder.iterdir()):
                if not self._is_left_out(path):
                    yield from self._below(path) if _is_folder(path) else [path]

    def _as_git_sees(self, top: Path) -> Iterator[Path]:
        self.ignored += (top / name for name in self._ask(top, "--others", "--ignored", "--directory"))
        verdicts = {top: True}
        self._tracked_runs |= {(top / name).parent for name in self._ask(top, "--cached", f":(glob)**/{RECORD}")}

        def travels(folder: Path) -> bool:
            """Git still lists the files of a folder that has become a link."""
            if folder not in verdicts:
                verdicts[folder] = travels(folder.parent) and _is_folder(folder) and not self._is_left_out(folder)
            return verdicts[folder]

        for path in (top / name for name in self._ask(top, "--cached", "--others")):
            if not travels(path.parent) or not os.path.lexists(path) or path.name in _CLUTTER:
                continue
            if not _is_folder(path):
                yield path
            elif os.path.exists(path / ".git"):  # Git lists a submodule as one entry.
                yield from self._as_git_sees(path)

    def _is_left_out(self, path: Path) -> bool:
        """An environment works only where it was made."""
        if path.name in _CLUTTER:
            return True
        is_marked = _is_folder(path) and any(os.path.exists(path / mark) for mark in MARKS_OF_NO_CODE)
        if (is_marked and path not in self._tracked_runs) or path == self._own or path.parts[-2:] == (".pixi", "envs"):
            self.ignored.append(path)
            return True
        return False

    def _ask(self, top: Path, *options: str) -> list[str]:
        """Outside a repository, an empty one stands in, so that .gitignore means what it always does."""
        with contextlib.ExitStack() as stack:
            where = []
            if not os.path.exists(top / ".git"):
                empty = stack.enter_context(tempfile.TemporaryDirectory())
                ask_git(top, "init", "-q", "--bare", "--template=", empty)
                where = [f"--git-dir={empty}", "--work-tree=."]
            names = ask_git(top, *where, "ls-files", "-z", "--exclude-standard", *options)
        if names is None:
            raise _no_git(top)
        return list(filter(None, dict.fromkeys(names.split("\0"))))


def _no_git(top: Path) -> Refusal:
    fix = "install git; if you have it, see what `git status` says there"
    return refusal("no-git", Place(str(top)), "git could not tell which files are ignored here", fix)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
