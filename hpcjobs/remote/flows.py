"""Streams of bytes that share a channel. Each has only so much on its way, so a slow reader holds up no other."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from hpcjobs.remote.channel import Disconnected, Message, signals_held

Send = Callable[[str, Any, bytes], None]

CHUNK_BYTES = 64 * 1024
_MOST_UNDER_WAY = 32


def in_background(work: Callable[[], object]) -> threading.Thread:
    """The main thread deals with a broken connection."""

    def run() -> None:
        with contextlib.suppress(Disconnected):
            work()

    with signals_held():
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
    return thread


class Flow:
    """One end of a numbered stream. Empty bytes stand for the end of a direction."""

    def __init__(self, send: Send, number: int) -> None:
        self._send, self._number = send, number
        self._room = threading.Semaphore(_MOST_UNDER_WAY)
        self._arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def handle(self, message: Message) -> None:
        if message.kind == "data":
            self._arrived.put(message.payload)
        else:
            self._room.release()

    def send_all(self, read: Callable[[int], bytes]) -> None:
        data = b"-"
        while data:
            self._room.acquire()
            data = b""
            with contextlib.suppress(OSError):
                data = read(CHUNK_BYTES)
            self._send("data", self._number, data)

    def write_all(self, write: Callable[[bytes], object]) -> None:
        while data := self._arrived.get():
            write(data)
            self._send("taken", self._number, b"")

    def abandon(self) -> None:
        self._arrived.put(None)
        self._room.release(_MOST_UNDER_WAY)
