"""On the login node: making the project's copy what the laptop has, around all that others have put there."""

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Place, Refusal, error, refusal, warning
from hpcjobs.core.mirrors import FORMAT, Mirror, native, portable
from hpcjobs.remote.files import Part, Span, allowed_mode, digest_of, opened_privately, size_text
from hpcjobs.remote.listing import Entry, entry_of

_MOST_NAMED = 10
_MUCH_BYTES = 200 * 1024**2
_LEFTOVER_SECONDS = 24 * 3600


class Stage:
    """Content waits here, by its digest, until all has arrived. So a cut leaves the copy whole, and loses little."""

    def __init__(self, mirror: Mirror) -> None:
        self.folder = mirror.notes / "incoming"
        self.folder.mkdir(exist_ok=True)
        self._draft = self.folder / f"draft-{os.urandom(6).hex()}"

    def has(self, entry: Entry) -> bool:
        return (self.folder / entry.content).exists()

    def take(self, parts: Iterator[Part], wanted: dict[str, Entry]) -> None:
        try:
            for part in parts:
                with opened_privately(self._draft, "ab") as file:
                    file.write(part.data)
                if part.problem or (part.is_last and not self._keep(wanted[part.span.name])):
                    message = f"the file could not be sent: {part.problem or 'it changed while it was read'}"
                    fix = "run the command again; if a program keeps writing to it, add it to .gitignore"
                    raise refusal("not-sent", Place(native(part.span.name)), message, fix)
        finally:
            self._draft.unlink(missing_ok=True)

    def copy_in(self, path: Path, entry: Entry) -> None:
        shutil.copyfile(path, self._draft)
        if not self._keep(entry):
            self._draft.unlink()

    def _keep(self, entry: Entry) -> bool:
        if is_right := digest_of(self._draft) == entry.content:
            self._draft.replace(self.folder / entry.content)
        return is_right

    def copy_of(self, entry: Entry) -> Path:
        handle, name = tempfile.mkstemp(dir=self.folder)
        os.close(handle)
        return Path(shutil.copyfile(self.folder / entry.content, name))

    def clear(self, age: float = _LEFTOVER_SECONDS) -> None:
        """What is recent may be another command's."""
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if not age or time.time() - path.lstat().st_mtime > age:
                    path.unlink()


class Update:
    """What it takes to go from the copy as it is to `wanted`. Only one process at a time may have one."""

    def __init__(self, mirror: Mirror, wanted: dict[str, Entry]) -> None:
        self.mirror, self.wanted, self._record = mirror, wanted, mirror.record()
        self._sent = sent_entries(self._record)
        self._times = {name: each[3] for name, each in self._record.get("files", {}).items()}
        self._folders = {"": True}  # Whether each is a real one, and not reached through a link.
        for name, each in self._record.get("pending", {}).items():  # The last update was killed.
            if Entry(*each).matches(self._found(name)):
                self._sent[name] = Entry(*each)
        self.removed = [name for name in sorted(self._sent, reverse=True) if self._is_obsolete(name)]
        self.written: list[str] = []
        self.edited: list[str] = []  # On the cluster, and not on the laptop.
        self._plan()

    def _path(self, name: str) -> Path:
        return self.mirror.root / native(name)

    def _is_real_folder(self, name: str) -> bool:
        if name not in self._folders:
            found = self._found(name)
            self._folders[name] = found is not None and found.is_folder
        return self._folders[name]

    def _found(self, name: str) -> Entry | None:
        """A file's size and time are trusted only where the laptop has no change for it."""
        if not self._is_real_folder(_parent(name)):
            return None
        try:
            found = self._path(name).lstat()
        except FileNotFoundError:
            return None
        sent = self._sent.get(name)
        is_untouched = sent and (sent.size, self._times.get(name)) == (found.st_size, found.st_mtime_ns)
        if is_untouched and sent == self.wanted.get(name) and stat.S_ISREG(found.st_mode):
            return sent
        self._times[name] = found.st_mtime_ns
        return entry_of(self._path(name), found)

    def _is_obsolete(self, name: str) -> bool:
        sent = self._sent[name]
        return not sent.matches(self.wanted.get(name)) and sent.matches(self._found(name))

    def _plan(self) -> None:
        removed, theirs, conflicts = set(self.removed), set[str](), []
        for name, entry in sorted(self.wanted.items()):
            is_behind_theirs = _parent(name) in theirs
            found = None if is_behind_theirs else self._found(name)
            if entry.matches(found):
                continue
            if not is_behind_theirs and (found is None or self._goes_away(name, removed)):
                self.written.append(name)
                continue
            theirs.add(name)
            self._times[name] = 0
            if not entry.matches(self._sent.get(name)):
                conflicts += [] if _parent(name) in conflicts else [name]
            elif not is_behind_theirs and not (entry.is_folder and self._path(name).is_dir()):
                self.edited.append(name)  # But a link to a folder, in the place of one, is how data is put there.
        self._theirs = theirs
        if conflicts:
            raise Refusal(*map(self._conflict, conflicts[:_MOST_NAMED]))

    def _goes_away(self, name: str, removed: set[str]) -> bool:
        inside = os.listdir(self._path(name)) if name in removed and self._is_real_folder(name) else []
        return name in removed and all(self._goes_away(f"{name}/{portable(each)}", removed) for each in inside)

    def _conflict(self, name: str) -> Finding:
        while _parent(name) in self._theirs:
            name = _parent(name)
        message = (
            "the project has a change for this path, and the cluster has something there that hpcjobs did not write"
        )
        fix = "move or remove it on the cluster; or, if it is to stay, have git ignore it"
        return error("changed-on-cluster", Place(str(self._path(name))), message, fix)

    def missing(self, stage: Stage) -> list[Span]:
        """What the laptop must send. A file that was renamed or copied is here already."""
        needed = {self.wanted[name].content: name for name in self.written if self.wanted[name].is_file}
        for name, entry in self._sent.items():
            if entry.is_file and entry.content in needed and not stage.has(entry) and entry.matches(self._found(name)):
                stage.copy_in(self._path(name), entry)
        return [Span(name, 0, self.wanted[name].size) for name in needed.values() if not stage.has(self.wanted[name])]

    def apply(self, stage: Stage, about: dict[str, Any]) -> None:
        """`about` is kept with the record."""
        drafts = self._drafts(stage)
        if self.written:
            self._save({**self._record, "pending": {name: self.wanted[name] for name in self.written}}, self._sent)
        for name in self.removed:
            if self._sent[name].is_folder:
                with contextlib.suppress(OSError):  # It holds files of others.
                    self._path(name).rmdir()
            elif name not in drafts:
                self._path(name).unlink()
        for name in self.written:
            self._write(name, drafts.get(name))
        for name in self.wanted.keys() - self.written - self._theirs:
            if self.wanted[name] != self._sent.get(name):
                set_mode(self._path(name), self.wanted[name].mode, may_open=name in self._sent)
        self._save({**about, "dirty": True} if self.edited and about["commit"] else about, self.wanted)
        stage.clear()

    def _drafts(self, stage: Stage) -> dict[str, Path]:
        """All that takes room comes before the first change."""
        files = {name: self.wanted[name] for name in self.written if self.wanted[name].is_file}
        uses, drafts = Counter(entry.content for entry in files.values()), {}
        for name, entry in files.items():
            uses[entry.content] -= 1
            drafts[name] = stage.copy_of(entry) if uses[entry.content] else stage.folder / entry.content
        return drafts

    def _write(self, name: str, draft: Path | None) -> None:
        path, entry = self._path(name), self.wanted[name]
        if draft:
            draft.chmod(allowed_mode(entry.mode))
            os.utime(draft)
            draft.replace(path)
            self._times[name] = path.stat().st_mtime_ns
        elif entry.is_folder:
            path.mkdir(entry.mode & 0o777 | 0o700)
        else:
            path.symlink_to(native(entry.content))

    def _save(self, record: dict[str, Any], entries: dict[str, Entry]) -> None:
        files = {name: [*entry, self._times.get(name, 0) * entry.is_file] for name, entry in entries.items()}
        record = {**record, "format": FORMAT, "files": files}
        if record != self._record:
            write_atomically(self.mirror.notes / "files.json", json.dumps(record), 0o600)

    def doubts(self) -> Iterator[Finding]:
        for name in self.edited[:_MOST_NAMED]:
            message = "this was changed on the cluster, so jobs get that version and not yours"
            fix = "to keep the change, copy the file into your project; to drop it, remove the file on the cluster"
            yield warning("changed-on-cluster", Place(str(self._path(name))), message, fix)
        sizes = {name: self.wanted[name].size for name in self.written}
        if (total := sum(sizes.values())) > _MUCH_BYTES:
            message = f"this is the largest of {size_text(total)} of new files, which each run's snapshot copies again"
            fix = "name data in `snapshot: {link: [PATH]}`; or add it to .gitignore, and copy it to the cluster once"
            yield warning("project-too-large", Place(native(max(sizes, key=sizes.__getitem__))), message, fix)
        links = (name for name in self.written if stat.S_ISLNK(self.wanted[name].mode))
        for name in [name for name in links if not os.path.exists(self._path(name))][:_MOST_NAMED]:
            message = f"this link leads to {self.wanted[name].content}, which is not on the cluster"
            fix = f"if jobs need it, add the link to .gitignore, and make one at {self._path(name)} on the cluster"
            yield warning("not-sent", Place(native(name)), message, fix)


def sent_entries(record: dict[str, Any]) -> dict[str, Entry]:
    return {name: Entry(*each[:3]) for name, each in record.get("files", {}).items()}


def set_mode(path: Path, mode: int, may_open: bool) -> None:
    """What hpcjobs did not make only becomes more private."""
    found = path.lstat().st_mode
    if not stat.S_ISLNK(found):
        wanted = allowed_mode(mode) & (0o777 if may_open else found | 0o700)
        path.chmod(wanted | (found & stat.S_ISGID | 0o700 if stat.S_ISDIR(found) else 0))


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
