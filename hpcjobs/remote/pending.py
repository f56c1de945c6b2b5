"""On the laptop: a note of the run that a command is queueing, for the same command after a broken connection."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Sequence
from typing import IO, Any

from hpcjobs.core.locations import home

_ONLY_OUTPUT = ("--wait", "--json")


class Pending:
    """A running command holds a lock on its note, so two that are alike do not take each other for broken ones."""

    def __init__(self, alias: str, arguments: Sequence[str]) -> None:
        command = [alias, os.getcwd(), *(each for each in arguments if each not in _ONLY_OUTPUT)]
        self.key = hashlib.sha256(json.dumps(command).encode()).hexdigest()[:16]
        self.folder = home() / "pending"
        self.file: IO[str] | None = None
        self.note: dict[str, Any] = {}

    def left_behind(self) -> dict[str, Any] | None:
        """Takes over the note of a command that was cut off."""
        for path in sorted(self.folder.glob(f"{self.key}-*")):
            with contextlib.ExitStack() as stack, contextlib.suppress(OSError, ValueError):
                file = stack.enter_context(path.open("r+"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.note, self.file = json.load(file), file
                stack.pop_all()
                return dict(self.note)
        return None

    def write(self, **entries: object) -> None:
        self.remove()
        self.note |= entries
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = (self.folder / f"{self.key}-{os.urandom(4).hex()}").open("w")
        fcntl.flock(self.file, fcntl.LOCK_EX)
        json.dump(self.note, self.file)
        self.file.flush()
        os.fsync(self.file.fileno())

    def remove(self) -> None:
        if self.file:
            os.unlink(self.file.name)
            self.file.close()
            self.file = None
