"""`shell --forward`: a port of this machine leads to a server on the job's node.

The bytes go through a step of the job, which connects to the node's own localhost. So the server need not listen on
the cluster's network, and nobody has to log in to the node.
"""

import contextlib
import errno
import itertools
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.findings import Finding, Place, note, refusal, warning
from hpcjobs.remote.channel import Channel, Disconnected, Message
from hpcjobs.remote.flows import Flow, Send, in_background

_PLACE = Place("--forward")
_READY = b"hpcjobs relay ready\n"
_OTHER_PORTS = 20
_LISTENING = "0A"


class Forward(NamedTuple):
    local: int | None  # None for the same number, or the next that is free.
    port: int


def read_forward(text: str | int) -> Forward:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", str(text))
    if not match or not all(0 < int(each) < 65536 for each in match.groups("1")):
        fix = "write the server's port, such as `8888`; or `9000:8888` to reach it at port 9000 here"
        raise refusal("bad-value", _PLACE, f"`{text}` is not a port", fix)
    return Forward(int(match[1]) if match[1] else None, int(match[2]))


class _Connections:
    def __init__(self, send: Send) -> None:
        self.send = send
        self._open: dict[int, tuple[socket.socket, Flow]] = {}

    def add(self, number: int, connection: socket.socket) -> Callable[[], None]:
        """Returns what carries it until both directions have ended."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        flow = Flow(self.send, number)
        self._open[number] = connection, flow

        def carry() -> None:
            with connection:
                reader = in_background(lambda: flow.send_all(connection.recv))
                try:
                    flow.write_all(connection.sendall)
                    connection.shutdown(socket.SHUT_WR)
                except OSError:
                    self.drop(number)
                    self.send("closed", number, b"")
                reader.join()
            self._open.pop(number, None)

        return carry

    def handle(self, message: Message) -> None:
        if message.kind == "closed":
            self.drop(message.data)
        elif found := self._open.get(message.data):
            found[1].handle(message)

    def drop(self, number: int | None) -> None:
        """None stands for all."""
        for each in list(self._open) if number is None else [number]:
            if found := self._open.pop(each, None):
                found[1].abandon()
                with contextlib.suppress(OSError):
                    found[0].shutdown(socket.SHUT_RDWR)


class Entrance(_Connections):
    """On the user's machine. It listens on localhost alone."""

    def __init__(self, forwards: Sequence[Forward], send: Send, report: Callable[[Finding], None]) -> None:
        super().__init__(send)
        self._report, self._numbers, self._said = report, itertools.count(1), set[str]()
        self._servers = [(_listening(forward), forward.port) for forward in dict.fromkeys(forwards)]
        for (server, port), forward in zip(self._servers, dict.fromkeys(forwards), strict=True):
            local = server.getsockname()[1]
            taken = f"port {port} is not free here, so " if local != (forward.local or port) else ""
            report(note("forward", _PLACE, f"{taken}http://127.0.0.1:{local} leads to port {port} of the node", ""))
            in_background(lambda server=server, port=port: self._accept(server, port))  # type: ignore[misc]

    def _accept(self, server: socket.socket, port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, number = server.accept()[0], next(self._numbers)
                carry = self.add(number, connection)
                self.send("open", [number, port], b"")
                in_background(carry)

    def handle(self, message: Message) -> None:
        if message.kind != "trouble":
            super().handle(message)
        elif message.data[0] not in self._said:  # A browser tries again and again.
            self._said.add(message.data[0])
            self._report(warning("forward", _PLACE, *message.data))

    def close(self) -> None:
        for server, _ in self._servers:
            with server, contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
        self.drop(None)


def _listening(forward: Forward) -> socket.socket:
    others = [*range(forward.port + 1, min(forward.port + _OTHER_PORTS, 65536)), 0]
    for local in [forward.local] if forward.local else [forward.port, *others]:
        try:
            # macOS would let this listen beside a server on all addresses, and a browser may try IPv6 first.
            with contextlib.suppress(OSError):
                socket.create_connection(("localhost", local), timeout=1).close()
                cause = os.strerror(errno.EADDRINUSE)
                continue
            return socket.create_server(("127.0.0.1", local))
        except OSError as problem:
            cause = os.strerror(problem.errno or 0)
    fix = f"choose another port for this machine, or write only `{forward.port}` to get a free one"
    raise refusal("forward", _PLACE, f"port {local} cannot be used here: {cause}", fix)


class Step:
    """On the login node: the way to the relay, which starts with the first connection."""

    def __init__(self, deliver: Callable[[Message], None], command: Callable[[], list[str] | None]) -> None:
        """`command` gives the srun that runs a program on the node, once the job has started."""
        self._deliver, self._command, self._starting = deliver, command, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None

    def send(self, kind: str, data: Any, payload: bytes) -> None:
        with self._starting:
            if kind == "open" and self._channel is None:
                self._start()
            channel = self._channel
        with contextlib.suppress(Disconnected):
            if channel:
                channel.send(kind, data, payload)
                return
        if kind == "open":
            self._deliver(Message("closed", data[0], b""))

    def _start(self) -> None:
        from hpcjobs.slurm.environment import without_leaks

        if (command := self._command()) is None:
            self._deliver(Message("trouble", ["the job has not started yet", "wait for the shell's prompt"], b""))
            return
        pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*command, sys.executable, "-I", "-m", __name__]
        process = self._process = subprocess.Popen(
            command, **pipes, env=without_leaks(os.environ), start_new_session=True
        )
        assert process.stdin
        assert process.stdout
        self._channel = Channel(process.stdout, process.stdin)
        in_background(lambda: self._pass_on(process))

    def _pass_on(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        assert process.stderr
        assert self._channel
        if any(line.endswith(_READY) for line in process.stdout):  # A site's prolog may print first.
            with contextlib.suppress(Disconnected):
                while True:
                    self._deliver(self._channel.receive())
        else:
            said = " ".join(process.stderr.read().decode(errors="replace").split())
            fix = f"the node must be able to run {sys.executable}, in a step of its own"
            self._deliver(Message("trouble", [f"the node cannot be reached: {said}", fix], b""))
        self._channel = None
        self._deliver(Message("closed", None, b""))

    def close(self) -> None:
        if self._process:
            self._process.terminate()


def _relay() -> None:
    """On the job's node."""
    sys.stdout.buffer.write(_READY)
    sys.stdout.buffer.flush()
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    connections = _Connections(channel.send)
    with contextlib.suppress(Disconnected):
        while True:
            message = channel.receive()
            if message.kind != "open":
                connections.handle(message)
            elif connection := _connected(message.data[1], channel):
                in_background(connections.add(message.data[0], connection))
            else:
                channel.send("closed", message.data[0])


def _connected(port: int, channel: Channel) -> socket.socket | None:
    node = socket.gethostname()
    if _owners_of(port) - {os.getuid()}:  # The browser would hand them its token.
        channel.send("trouble", [f"port {port} of {node} is another user's", "give the server and --forward another"])
        return None
    for host in ("localhost", node):
        with contextlib.suppress(OSError):
            connection = socket.create_connection((host, port), timeout=5)
            connection.settimeout(None)
            return connection
    channel.send("trouble", [f"nothing listens on port {port} of {node}", "start the server on that port"])
    return None


def _owners_of(port: int) -> set[int]:
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:])
    return {int(row[7]) for row in rows if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING}


if __name__ == "__main__":
    _relay()
    os._exit(0)
