"""On a login node: the copies of laptops' projects, and what is known of each."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from hpcjobs.core.findings import Place, refusal
from hpcjobs.core.locations import home

FORMAT = 1
MOST_FILES, MOST_BYTES = 50_000, 2 * 1024**3  # Of a project.


class Mirror(NamedTuple):
    root: Path

    @property
    def notes(self) -> Path:
        """hpcjobs' own files lie beside the copy, where no project has one of the same name."""
        return self.root.with_name(f".{self.root.name}")

    def record(self) -> dict[str, Any]:
        """Without one, the files count as the user's own until the laptop sends the same."""
        try:
            record = dict(json.loads((self.notes / "files.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        if record.get("format", FORMAT) != FORMAT:
            raise refusal("newer-format", Place(str(self.root)), "a later hpcjobs sent this copy", "upgrade hpcjobs")
        return record

    def holds(self, folder: Path) -> bool:
        """Whether this folder within the copy is a part of the project."""
        name = portable(str(folder.resolve().relative_to(self.root)))
        return name == "." or name in self.record().get("files", {})

    def contents(self) -> Iterator[tuple[Path, bool]]:
        """Each file or link and whether it is the project's. A folder that is not the project's is one entry."""
        sent, waiting = self.record().get("files", {}), [self.root]
        while waiting:
            for path in sorted(waiting.pop().iterdir()):
                entry = sent.get(portable(str(path.relative_to(self.root))))
                is_folder = stat.S_ISDIR(path.lstat().st_mode)
                is_sent = entry is not None and stat.S_ISDIR(entry[0]) == is_folder
                if is_sent and is_folder:
                    waiting.append(path)
                else:
                    yield path, is_sent


# The copy that this process has brought up to date, and the lock that keeps other commands from changing it.
held: dict[Mirror, IO[bytes]] = {}
# In a laptop's command: has a copy brought up to date and held, if the command was given in that copy's project.
updaters: list[Callable[[Mirror, list[str]], None]] = []


def release() -> None:
    """For a command that has its snapshot, or takes none."""
    while held:
        held.popitem()[1].close()


def mirrors_folder() -> Path:
    return (home() / "projects").resolve()


def mirror_of(path: Path) -> Mirror | None:
    """The copy that this is, or lies in."""
    folder, path = mirrors_folder(), path.resolve()
    mirror = Mirror(folder / path.relative_to(folder).parts[0]) if folder in path.parents else None
    return mirror if mirror and os.path.isdir(mirror.notes) else None


def mirror_at(top: Path) -> Mirror | None:
    mirror = mirror_of(top)
    return mirror if mirror and mirror.root == top else None


def copy_empty_folders(root: Path, code: Path) -> None:
    """Into a snapshot of a copy. The recipe may not have asked for one, and may count on them."""
    sent = mirror.record().get("files", {}) if (mirror := mirror_at(root)) else {}
    folders = sorted(name for name, (mode, *_) in sent.items() if stat.S_ISDIR(mode))
    for name in folders:
        path = code / native(name)
        if not os.path.lexists(path) and path.parent.is_dir() and path.parent.resolve().is_relative_to(code.resolve()):
            path.mkdir(sent[name][0] & 0o777 | 0o700)


def bring_up_to_date(folder: str, named: list[str]) -> None:
    """The copy that a run was submitted from. Of a home folder, only what is `named` travels."""
    if (mirror := mirror_of(Path(folder))) and mirror not in held:
        for update in updaters:
            update(mirror, [word.removeprefix(f"{mirror.root}/") for word in named])


def require_sent(folder: str, run: str) -> None:
    """For `--code current`. The copy of another project than the laptop's command sent may be out of date."""
    if (held or updaters) and (mirror := mirror_of(Path(folder))) and mirror not in held:
        message = f"the run is of the project whose copy is {mirror.root.name}, and this command sent another"
        fix = "give the command in the folder that you submitted the run from, or submit the recipe anew"
        raise refusal("not-sent", Place(run), message, fix)


def portable(name: str) -> str:
    """A file's name as text that stands for the same bytes on a machine with another locale."""
    return os.fsencode(name).decode(errors="surrogateescape")


def native(name: str) -> str:
    return os.fsdecode(name.encode(errors="surrogateescape"))
