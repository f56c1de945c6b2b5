"""Which files of a snapshot were copied into it. The job wrote all others, such as its checkpoints."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from hpcjobs.core.findings import Place, refusal
from hpcjobs.runs.folder import CODE, MANIFEST, Run, read_record, write_record

Stamp = str  # Of a file, its size and time, which a copy keeps. Of a link, its target.
Manifest = dict[str, Stamp]  # By the path within `code`.


def stamp_of(path: Path) -> Stamp | None:
    try:
        found = path.lstat()
        if stat.S_ISLNK(found.st_mode):
            return f"-> {os.readlink(path)}"
    except OSError:
        return None
    return f"{found.st_size} {found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else None


def is_link(stamp: Stamp) -> bool:
    return stamp.startswith("-> ")


def write_manifest(folder: Path) -> None:
    """For the snapshot that has just been made there. It is no more open than any folder whose names it lists."""
    code, mode = folder / CODE, 0o666
    for parent, _, _ in os.walk(code):
        mode &= os.stat(parent).st_mode
    write_record(folder / MANIFEST, {"files": dict(_stamps(code))}, mode)


def read_manifest(run: Run) -> Manifest:
    """Of the latest code. Early runs have none; there `workdir` was made just after the last copy."""
    for path in (run.path / folder / MANIFEST for folder in reversed(run.changes)):
        if path.exists():
            files = read_record(path).get("files")
            if not isinstance(files, dict) or not all(isinstance(stamp, str) for stamp in files.values()):
                message = "the run's list of its code is damaged"
                raise refusal("damaged-run", Place(str(path)), message, "restore the file, or submit the recipe anew")
            return files
    code, taken = run.path / CODE, time_taken(run)
    return {name: stamp for name, stamp in _stamps(code) if (code / name).lstat().st_mtime <= taken}


def time_taken(run: Run) -> float:
    """Of the run's first snapshot, by the clock of its file system."""
    return (run.path / "workdir").lstat().st_mtime


def _stamps(code: Path) -> Iterator[tuple[str, Stamp]]:
    for parent, folders, files in os.walk(code):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if stamp := stamp_of(path):
                yield str(path.relative_to(code)), stamp
