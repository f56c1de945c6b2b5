"""On the laptop: a note of the run that a command is queueing, for the same command after a broken connection."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from hpcjobs.core.findings import Place, refusal
from hpcjobs.core.locations import home

_FORMAT = 1
_ENTRIES = {"run": str, "dir": str, "number": int, "files": str, "is_known": bool}
_ONLY_OUTPUT = ("--wait", "--json")


class Pending:
    """A running command holds a lock on its note, so two that are alike do not take each other for broken ones."""

    def __init__(self, alias: str, arguments: Sequence[str]) -> None:
        command = [alias, os.getcwd(), *(each for each in arguments if each not in _ONLY_OUTPUT)]
        self.key = hashlib.sha256(json.dumps(command).encode()).hexdigest()[:16]
        self.alias, self.folder = alias, home() / "pending"
        self.path: Path | None = None
        self._lock = contextlib.ExitStack()
        self.note: dict[str, Any] = {}

    def left_behind(self) -> dict[str, Any] | None:
        """Takes over the note of a command that was cut off."""
        for path in sorted(self.folder.glob(f"{self.key}-*")):
            with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError, BlockingIOError):
                file = stack.enter_context(path.open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.exists():  # Its command may have ended since it was opened.
                    self.note, self.path, self._lock = self._read(path, file), path, stack.pop_all()
                    return dict(self.note)
        return None

    def _read(self, path: Path, file: IO[bytes]) -> dict[str, Any]:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            note: dict[str, Any] = json.load(file)
            if note["format"] > _FORMAT:
                message = f"the note has format {note['format']}, and this hpcjobs reads up to {_FORMAT}"
                raise refusal("newer-format", Place(str(path)), message, "upgrade hpcjobs")
            if all(isinstance(note[name], kind) for name, kind in _ENTRIES.items()):
                return note
        message = "this command was cut off earlier, and its note is damaged, so it is not known whether it submitted"
        fix = f"look for the run with `hpcjobs --host {self.alias} status`; to submit anyway, delete this file"
        raise refusal("damaged-note", Place(str(path)), message, fix)

    def write(self, **entries: object) -> None:
        """The note appears whole and locked, and only then does the one before it go."""
        self.note |= {**entries, "format": _FORMAT}
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.key}-{os.urandom(4).hex()}"
        draft = path.with_name(f".{path.name}")
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(draft.open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(self.note, file)
            file.flush()
            os.fsync(file.fileno())
            draft.rename(path)
            self.remove()
            self.path, self._lock = path, stack.pop_all()

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
            self._lock.close()
            self.path = None
