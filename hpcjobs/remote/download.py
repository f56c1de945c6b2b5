"""Fetching a run's files into a folder, in which only what an earlier `pull` wrote is ever replaced."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from hpcjobs.core.findings import Finding, Place, error, refusal, warning
from hpcjobs.core.locations import is_real_folder
from hpcjobs.core.mirrors import native
from hpcjobs.remote.files import (
    NO_ROOM,
    Ask,
    Part,
    Progress,
    Span,
    allowed_mode,
    blaming,
    checked_name,
    checked_run_id,
    digest_of,
    fetch,
    lock,
    opened_privately,
)

_NOTES = ".hpcjobs-pull"
_FORMAT = 1
_SMALL_BYTES = 1024**2

Version = tuple[int, int]  # A file's size and time.


class Downloaded(NamedTuple):
    fetched: list[str]
    bytes: int
    findings: list[Finding]


def folder_for(run: str, given: str | os.PathLike[str] | None) -> Path:
    """bash leaves the `~` of `--output=~/x` alone."""
    return Path(os.path.expanduser(given or checked_run_id(run))).absolute()


def download(ask: Ask, run: str, files: Mapping[str, Any], folder: Path, shows_progress: bool) -> Downloaded:
    """`files` has the size, time and mode of each."""
    for name in files:
        checked_name(name)
    if os.path.lexists(folder) and not folder.is_dir():
        raise refusal("would-overwrite", Place(str(folder)), "this is not a folder", "give -o another path")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.listdir(folder):  # Or the results would travel back with the project.
        (folder / ".gitignore").write_text("# Fetched by `hpcjobs pull`.\n*\n")
    (folder / _NOTES).mkdir(0o700, exist_ok=True)
    (folder / _NOTES / ".gitignore").write_text("*\n")
    with opened_privately(folder / _NOTES / "files.jsonl", "a+b") as file:
        lock(file, lambda: None)
        return _Download(ask, folder, _Journal(file, run, folder), files).run(shows_progress)


class _Journal:
    """A line for each file, written before the file is, so that even a killed pull knows its own files afterwards."""

    def __init__(self, file: IO[bytes], run: str, folder: Path) -> None:
        self._file = file
        self.latest: dict[str, tuple[Version, str]] = {}
        self.digests: set[tuple[str, str]] = set()
        file.seek(0)
        runs = set()
        for line in file:
            with contextlib.suppress(ValueError, TypeError, KeyError):  # Half a line.
                entry = json.loads(line)
                runs.add(entry["run"])
                self._note(entry["name"], (entry["size"], entry["written"]), entry["digest"])
        if others := runs - {run}:
            message = f"the folder holds the files of run {others.pop()}"
            raise refusal("would-overwrite", Place(str(folder)), message, "give -o another folder")
        self._run = run

    def add(self, name: str, version: Version, digest: str) -> None:
        entry = {"format": _FORMAT, "run": self._run, "name": name, "size": version[0], "written": version[1]}
        self._file.write(f"\n{json.dumps({**entry, 'digest': digest})}".encode())
        self._file.flush()

    def _note(self, name: str, version: Version, digest: str) -> None:
        self.latest[name] = version, digest
        self.digests.add((name, digest))


class _Download:
    def __init__(self, ask: Ask, folder: Path, journal: _Journal, files: Mapping[str, Any]) -> None:
        self.ask, self.folder, self.journal, self.files = ask, folder, journal, files
        self.findings: list[Finding] = []
        self.fetched: list[str] = []
        self.before = {name: _version(self._path(name)) for name in files}

    def run(self, shows_progress: bool) -> Downloaded:
        changed = self._changed()
        spans = self._spans([name for name in self.files if self._is_due(name, name in changed)])
        received, begun = 0, None
        for part in fetch(self.ask, spans, Progress("fetching", spans, shows_progress)):
            name = part.span.name
            with blaming(self._path(name)):
                if name != begun and part.span.start and not self._draft(name).exists():
                    shutil.copyfile(self._path(name), self._draft(name))
                with opened_privately(self._draft(name), "ab") as file:
                    file.write(part.data)
                if part.is_last:
                    self._finish(part)
            received, begun = received + len(part.data), name
        return Downloaded(self.fetched, received, self.findings)

    def _path(self, name: str) -> Path:
        return self.folder / native(name)

    def _draft(self, name: str) -> Path:
        return self.folder / _NOTES / f"{hashlib.sha256(name.encode(errors='surrogateescape')).hexdigest()[:24]}.part"

    def _changed(self) -> set[str]:
        """In the run, since they were fetched. Lustre's times are whole seconds, so small files are compared."""
        last = self.journal.latest
        alike = {name for name, each in self.files.items() if name in last and last[name][0] == tuple(each[:2])}
        small = [(name, self.files[name][0]) for name in alike if 0 < self.files[name][0] <= _SMALL_BYTES]
        rewritten = {name for name, digest in self._digests(small).items() if digest != last[name][1]}
        return self.files.keys() - alike | rewritten

    def _digests(self, asked: list[tuple[str, int]]) -> dict[str, str | None]:
        """Of so many bytes at the start of each file there."""
        return dict(zip(dict(asked), self.ask("digests", asked).data, strict=True)) if asked else {}

    def _is_due(self, name: str, is_changed: bool) -> bool:
        path = self._path(name)
        above = [self.folder / each for each in Path(native(name)).parents][:-1]
        if name.partition("/")[0].lower() == _NOTES or not all(map(is_real_folder, filter(os.path.lexists, above))):
            return self._keep(name)
        if self.before[name] is None:
            return True
        if not is_changed and self.before[name] == tuple(self.files[name][:2]):
            return False
        digest = digest_of(path) if path.is_file() and not path.is_symlink() else ""
        if (name, digest) not in self.journal.digests:
            return is_changed and self._keep(name)
        return is_changed or digest != self.journal.latest[name][1]

    def _keep(self, name: str) -> bool:
        cause = "you have changed it" if name in self.journal.latest else "something else is in its place"
        fix = "move it away and pull again, or give -o another folder"
        self.findings.append(warning("not-pulled", Place(str(self._path(name))), f"not fetched, as {cause}", fix))
        return False

    def _spans(self, names: list[str]) -> list[Span]:
        """A file goes on from what is here, if it still starts with that: half a download, or a log that has grown."""
        here = {name: self._draft(name) if self._draft(name).exists() else self._path(name) for name in names}
        sizes = {name: path.stat().st_size for name, path in here.items() if os.path.exists(path)}
        asked = [(name, size) for name, size in sizes.items() if 0 < size <= self.files[name][0]]
        starts = {name: sizes[name] for name, digest in self._digests(asked).items() if digest == digest_of(here[name])}
        for name in sizes.keys() - starts:
            self._draft(name).unlink(missing_ok=True)
        spans = (Span(name, starts.get(name, 0), self.files[name][0]) for name in names)
        return sorted(spans, key=lambda span: span.end - span.start)  # Logs come before checkpoints.

    def _finish(self, part: Part) -> None:
        name, problem = part.span.name, part.problem
        path, draft, (size, written, mode) = self._path(name), self._draft(name), self.files[name]
        digest = digest_of(draft)
        if not problem and part.written != written and self._digests([(name, size)])[name] != digest:
            problem = "it changed while it was read"
        if problem:
            self._give_up(name, problem, "pull again")
        elif _version(path) != self.before[name]:  # An edit meanwhile, or a name that differs only in case.
            draft.unlink()
            self._keep(name)
        else:
            self.journal.add(name, (size, written), digest)
            with contextlib.suppress(PermissionError):  # A FAT disk has no permissions.
                draft.chmod(allowed_mode(mode))
            os.utime(draft, ns=(written, written))
            self._put_in_place(name)

    def _put_in_place(self, name: str) -> None:
        """A name that this disk refuses must not hold up the other files."""
        try:
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
            self._draft(name).replace(self._path(name))
            self.fetched.append(name)
        except OSError as problem:
            if problem.errno in NO_ROOM:
                raise
            fix = "give -o a folder on another disk, or rename the file on the cluster"
            self._give_up(name, f"this path cannot be written here ({problem.strerror})", fix)

    def _give_up(self, name: str, cause: str, fix: str) -> None:
        self._draft(name).unlink()
        self.findings.append(error("not-pulled", Place(native(name)), f"not fetched: {cause}", fix))


def _version(path: Path) -> Version | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
