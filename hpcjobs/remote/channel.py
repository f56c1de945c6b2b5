"""Messages between the laptop and the login node, over one ssh session's input and output."""

import contextlib
import json
import signal
import struct
import threading
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

_LENGTHS = struct.Struct("!II")  # Of the JSON, and of the bytes after it.


class Disconnected(Exception):
    """The other side is gone."""


class Message(NamedTuple):
    kind: str
    data: Any
    payload: bytes


class Channel:
    """Any thread may send, and one at a time may receive. A message is held in memory: send large files in parts."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        """Both streams are buffered ones, which read and write all that they are asked to."""
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()
        self.bytes_sent = 0

    def send(self, kind: str, data: Any = None, payload: bytes = b"") -> None:
        text = json.dumps([kind, data], separators=(",", ":")).encode()
        frame = _LENGTHS.pack(len(text), len(payload)) + text + payload
        with self._sending:
            try:
                self._outgoing.write(frame)
                self._outgoing.flush()
            except OSError:
                raise Disconnected from None
            self.bytes_sent += len(frame)

    def receive(self) -> Message:
        text_length, payload_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
        kind, data = json.loads(self._read(text_length))
        return Message(kind, data, self._read(payload_length))

    def expect(self, kind: str) -> Message:
        """The next message, which must be of this kind."""
        message = self.receive()
        assert message.kind == kind, f"expected `{kind}` from the other side, and got `{message.kind}`"
        return message

    def _read(self, count: int) -> bytes:
        try:
            data = self._incoming.read(count)
        except OSError:
            raise Disconnected from None
        if len(data) < count:
            raise Disconnected
        return data


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Ctrl-C and a hang-up wait until afterwards. A thread or a process that is started meanwhile never gets them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGHUP))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
