"""On the login node: standard input, output and errors that are the laptop's."""

import contextlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from hpcjobs.remote.channel import Channel, Disconnected, signals_held

Rewrite = Callable[[bytes], bytes]


class _Stream(io.RawIOBase):
    """Input is asked for only when it is read, so a command in a loop or in the background leaves it alone."""

    def __init__(self, channel: Channel, kind: str, is_terminal: bool, rewrite: Rewrite) -> None:
        self.channel, self.kind, self.is_terminal, self.rewrite = channel, kind, is_terminal, rewrite

    def isatty(self) -> bool:
        return self.is_terminal

    def readable(self) -> bool:
        return self.kind == "in"

    def writable(self) -> bool:
        return self.kind != "in"

    def readinto(self, buffer: Any) -> int:
        self.channel.send("read", len(buffer))
        data = self.channel.expect("in").payload
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with contextlib.suppress(Disconnected):  # A submission goes on to its end.
            self.channel.send(self.kind, payload=self.rewrite(bytes(data)))
        return len(data)


@contextlib.contextmanager
def laptops_streams(channel: Channel, terminals: list[bool], rewrite: Rewrite) -> Iterator[None]:
    """What other processes print goes to the laptop's standard error."""
    read, out, err = (_Stream(channel, *each, rewrite) for each in zip(("in", "out", "err"), terminals, strict=True))
    sys.stdin = io.TextIOWrapper(io.BufferedReader(read), "utf-8", "surrogateescape")
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(out), "utf-8", "surrogateescape", line_buffering=True)
    sys.stderr = io.TextIOWrapper(io.BufferedWriter(err), "utf-8", "backslashreplace", line_buffering=True)
    reading, writing = os.pipe()
    for number in (1, 2):
        os.dup2(writing, number)
    os.close(writing)

    def relay() -> None:
        while chunk := os.read(reading, 65536):
            err.write(chunk)

    with signals_held():
        relaying = threading.Thread(target=relay, daemon=True)
        relaying.start()
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.closerange(1, 3)
        relaying.join(1)
