"""Reading files that are on the other side. The side that writes asks for each part, so it can stop at any time."""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.remote.channel import Channel, Message

Ask = Callable[[str, Any], Message]

_FIRST_BYTES, _MOST_BYTES, _MOST_PARTS = 256 * 1024, 16 * 1024**2, 1000  # Of one answer.
_SLOW_SECONDS = 1
_BAR_WIDTH = 24
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Span(NamedTuple):
    name: str
    start: int
    end: int


class Part(NamedTuple):
    span: Span  # The one that it is a part of.
    data: bytes
    is_last: bool
    written: int  # The file's time, in nanoseconds, after this part was read.
    problem: str | None


class Offer:
    """Answers questions about these files, and about no others."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = paths

    def ask(self, kind: str, data: Any) -> Message:
        if kind == "digests":
            return Message("answer", [self._digest(*each) for each in data], b"")
        parts = [self._read(*each) for each in data]
        content = b"".join(part for part, _, _ in parts)
        # Weights and images hardly shrink, and trying takes longer than sending them.
        sample = content[len(content) // 2 :][:_FIRST_BYTES]
        level = int(len(zlib.compress(sample, 1)) < 0.8 * len(sample))
        return Message("answer", [(len(part), *rest) for part, *rest in parts], zlib.compress(content, level))

    def serve(self, channel: Channel) -> Message:
        """Returns the first message that is no such question."""
        while (message := channel.receive()).kind in ("parts", "digests"):
            channel.send(*self.ask(message.kind, message.data))
        return message

    def _path(self, name: str) -> Path:
        if name not in self.paths:
            raise PermissionError(errno.EACCES, "it is not among the files to send")
        return self.paths[name]

    def _read(self, name: str, start: int, end: int) -> tuple[bytes, int, str | None]:
        try:
            with open(self._path(name), "rb") as file:
                file.seek(start)
                data = file.read(end - start)
                problem = "it changed while it was read" if len(data) < end - start else None
                return data, os.fstat(file.fileno()).st_mtime_ns, problem
        except OSError as failure:
            return b"", 0, failure.strerror

    def _digest(self, name: str, length: int) -> str | None:
        try:
            return digest_of(self._path(name), length)
        except OSError:
            return None


def asking(channel: Channel) -> Ask:
    def ask(kind: str, data: Any) -> Message:
        channel.send(kind, data)
        return channel.expect("answer")

    return ask


def fetch(ask: Ask, spans: Sequence[Span], progress: "Progress") -> Iterator[Part]:
    """In order. A question is for as much as arrives in about a second."""
    waiting, budget = deque((span, span.start) for span in spans), _FIRST_BYTES
    while waiting:
        batch: list[tuple[Span, int, int]] = []
        room, began = budget, time.monotonic()
        while waiting and room and len(batch) < _MOST_PARTS:
            span, start = waiting.popleft()
            end = min(span.end, start + room)
            batch.append((span, start, end))
            room -= end - start
        _, answers, packed = ask("parts", [(span.name, start, end) for span, start, end in batch])
        is_quick = time.monotonic() - began < _SLOW_SECONDS
        budget = min(budget * 2, _MOST_BYTES) if is_quick else max(budget // 2, _FIRST_BYTES)
        content, position = zlib.decompressobj().decompress(packed, _MOST_BYTES), 0
        for (span, start, end), (length, written, problem) in zip(batch, answers, strict=True):
            is_last = end == span.end or problem is not None
            if not is_last:
                waiting.appendleft((span, end))
            yield Part(span, content[position : position + length], is_last, written, problem)
            position += length
            progress.add((span.end if is_last else end) - start)
    progress.end()


class Progress:
    """Shown once a transfer is slow: a bar at a terminal, and one line elsewhere."""

    def __init__(self, action: str, spans: Sequence[Span], is_shown: bool = True) -> None:
        self.action, self.total, self.done = action, sum(span.end - span.start for span in spans), 0
        self._next = time.monotonic() + _SLOW_SECONDS if is_shown else float("inf")
        self._has_bar = False

    def add(self, count: int) -> None:
        self.done += count
        if time.monotonic() < self._next or self.done == self.total:
            return
        if sys.stderr.isatty():
            self._next, self._has_bar = time.monotonic() + 0.2, True
            bar = "#" * (_BAR_WIDTH * self.done // self.total)
            _show(f"\r{self.action} [{bar:-<{_BAR_WIDTH}}] {size_text(self.done)} of {size_text(self.total)}\x1b[K\r")
        else:
            self._next = float("inf")
            _show(f"{self.action}: {size_text(self.total)}\n")

    def end(self) -> None:
        if self._has_bar:
            _show("\x1b[K")


def _show(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()


def size_text(count: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while count >= 1024 and units[1:]:
        count, units = count / 1024, units[1:]
    return f"{count:.{0 if units[0] == 'B' else 1}f} {units[0]}"


def digest_of(path: Path, length: int = sys.maxsize) -> str:
    """Of the file's first `length` bytes."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(min(length, _FIRST_BYTES)):
            digest.update(data)
            length -= len(data)
    return digest.hexdigest()[:24]


def checked_name(name: str) -> str:
    """One that came from the other side must stay within the folder that it is for."""
    if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise unsafe(name)
    return name


def checked_run_id(run: str) -> str:
    """One that came from the other side, to name a file after."""
    if not re.fullmatch(r"\d{8}-[\w.+-]+", run):
        raise unsafe(run)
    return run


def unsafe(name: str) -> Refusal:
    message = f"the other side named a file outside the folder: {name!r}"
    return refusal("unsafe-path", Place("--host"), message, "check that the host is the one you meant")


def opened_privately(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600))


def lock(file: IO[bytes], when_waiting: Callable[[], object]) -> None:
    """Until the file is closed. Unlike flock, this holds between the nodes of GPFS. Some file systems have no locks."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as problem:
        if problem.errno not in _NO_LOCKS:
            when_waiting()
            fcntl.lockf(file, fcntl.LOCK_EX)


def allowed_mode(mode: int) -> int:
    """The permissions for a copy."""
    mask = os.umask(0o077)
    os.umask(mask)
    return mode & 0o777 & ~mask | 0o400


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A failed write names no file, or only a draft."""
    try:
        yield
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from None
