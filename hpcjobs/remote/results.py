"""Which of a run's files `pull` fetches: all that its jobs wrote, and its scripts and recipe."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Place, counted, note, warning
from hpcjobs.core.locations import holds_no_code
from hpcjobs.core.mirrors import portable
from hpcjobs.lifecycle.manifest import read_manifest, stamp_of
from hpcjobs.lifecycle.snapshot import listed
from hpcjobs.remote.files import size_text
from hpcjobs.report.result_files import result_files
from hpcjobs.runs.folder import CODE
from hpcjobs.runs.status import RunStatus

LARGE_BYTES = 10 * 1024**2

_BOOKKEEPING = re.compile(r"(attempts/[^/]+/)?(hpcjobs[.-][^/]*|workdir)|submissions|attempts/[^/]+/(replaced|code)")
_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt|\.(pth?|pth\.tar|safetensors|distcp|bin|keras|h5|msgpack|gguf|nemo)$")
_READABLE = re.compile(r"(?i)\.(log|out|err|txt|csv|tsv|jsonl?|html|png|pdf)$|tfevents[^/]*$")


class RunFile(NamedTuple):
    size: int
    written: int  # In nanoseconds.
    mode: int


class Results:
    """Files are named by their path in the run's folder. Logs and `metrics` files elsewhere go below `outside`."""

    def __init__(self, status: RunStatus, with_checkpoints: bool) -> None:
        self.run, self._with_checkpoints = status.run, with_checkpoints
        self.paths: dict[str, Path] = {}
        self.files: dict[str, RunFile] = {}
        self.left_out: dict[str, int] = {}  # Sizes.
        self.findings: list[Finding] = []
        self._code = read_manifest(self.run) if self.run.record.has_snapshot else {}
        self._links: list[str] = []
        self._add_folder(self.run.path, 0o777)
        for path in _outside(status):
            start = self.run.record.submitted_from
            self._add(f"outside/{path.relative_to(start if path.is_relative_to(start) else '/')}", path, 0o777)
        self.findings += self._notes(status)

    def _add_folder(self, folder: Path, widest: int) -> None:
        try:
            paths, mode = sorted(folder.iterdir()), folder.stat().st_mode
        except FileNotFoundError:  # A running job has removed an old checkpoint.
            return
        except OSError as problem:
            message, fix = f"the folder was not fetched: {problem.strerror}", "check its permissions"
            self.findings.append(warning("not-pulled", Place(str(folder)), message, fix))
            return
        widest &= 0o700 | 0o070 * bool(mode & stat.S_IXGRP) | 0o007 * bool(mode & stat.S_IXOTH)
        for path in paths:
            name = str(path.relative_to(self.run.path))
            if _BOOKKEEPING.fullmatch(name) or path.name in ("__pycache__", ".pixi") or self._is_code(name, path):
                continue
            if path.is_symlink() and not (os.path.isfile(path) and path.resolve().is_relative_to(self.run.path)):
                self._links += [name] * (not Path(os.path.realpath(path)).is_relative_to(self.run.path))
            elif not os.path.isdir(path):
                self._add(name, path, widest)
            elif not holds_no_code(path):
                self._add_folder(path, widest)

    def _is_code(self, name: str, path: Path) -> bool:
        top, _, inside = name.partition("/")
        return top == CODE and inside in self._code and self._code[inside] == stamp_of(path)

    def _add(self, name: str, path: Path, widest: int) -> None:
        try:
            found = path.stat()
        except FileNotFoundError:
            return
        target = path.resolve().name if path.is_symlink() else name  # As with `best -> epoch-9.pt`.
        is_checkpoint = any(map(_CHECKPOINT.search, (name, target))) and not _READABLE.search(name)
        name = portable(name)
        if is_checkpoint and found.st_size > LARGE_BYTES and not self._with_checkpoints:
            self.left_out[name] = found.st_size
        elif stat.S_ISREG(found.st_mode):
            self.paths[name], self.files[name] = path, RunFile(found.st_size, found.st_mtime_ns, found.st_mode & widest)

    def _notes(self, status: RunStatus) -> Iterator[Finding]:
        place = Place(self.run.id)
        if self.left_out:
            amount = (
                f"{counted(len(self.left_out), 'large checkpoint file')} ({size_text(sum(self.left_out.values()))})"
            )
            message = f"left out {amount}: {_some(self.left_out)}"
            yield note("not-pulled", place, message, "to fetch them too, add --checkpoints")
        if self._links:
            yield note("not-pulled", place, f"left out links that lead out of the run: {_some(self._links)}", "")
        if not status.is_over:
            yield note("not-pulled", place, "the run may still write more", "pull it again later for what is new")


def _outside(status: RunStatus) -> list[Path]:
    logs = (path for job in status.jobs for path in job.task.job_logs)
    metrics = (path for paths in result_files(status, []).values() for path in paths)
    paths = {path.resolve() for path in (*logs, *metrics) if os.path.isfile(path)}
    return sorted(path for path in paths if not path.is_relative_to(status.run.path))


def _some(names: Iterable[str]) -> str:
    return listed(list(map(Path, names)), Path())
