"""The laptop's side: runs a command line on a login node, as if it ran here."""

import contextlib
import importlib
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from hpcjobs.core.findings import error
from hpcjobs.core.locations import home
from hpcjobs.remote.channel import Channel, Disconnected, Message, signals_held
from hpcjobs.remote.pending import Pending
from hpcjobs.remote.routing import Route
from hpcjobs.remote.settings import settings_for
from hpcjobs.remote.ssh import Session, Unreachable

# What else the login node may ask for: `module:function` by kind of message, called with the channel and the message.
HANDLERS = {
    "wanted": "hpcjobs.remote.project:send_if_here",
    "pull": "hpcjobs.cli.pull:on_laptop",
    "page": "hpcjobs.cli.report:on_laptop",
    "scripts": "hpcjobs.cli.render:on_laptop",
    "shell": "hpcjobs.cli.shell:on_laptop",
}


class _Ended(Exception):
    """The command has, with this exit status."""


class LoginNode(Channel):
    """`receive` passes the command's output on, and returns the other messages."""

    def __init__(self, session: Session, route: Route, output: IO[bytes]) -> None:
        super().__init__(session.incoming, session.outgoing)
        self.route, self._streams = route, {"out": output, "err": sys.stderr.buffer}

    def receive(self) -> Message:
        while (message := super().receive()).kind in self._streams:
            self._streams[message.kind].write(message.payload)
            self._streams[message.kind].flush()
        if message.kind == "exit":
            raise _Ended(message.data)
        return message


def run_remotely(session: Session, route: Route, output: IO[bytes] | None = None) -> int:
    """Returns the exit status. Standard output goes to `output`, if that is given."""
    settings = settings_for(route)
    session.start()
    command = _Command(LoginNode(session, route, output or sys.stdout.buffer), route)
    try:
        return command.run(settings)
    except Disconnected:
        message, fix = command.after_a_break()
        message = f"the connection broke{message}{session.last_words()}"
        raise Unreachable(error("disconnected", session.place, message, fix)) from None


class _Command:
    def __init__(self, channel: LoginNode, route: Route) -> None:
        self.channel, self.route = channel, route
        self.pending = Pending(route.alias, route.arguments)
        self.files = ""  # A digest of the project.
        self.has_begun = False
        self.followed: str | None = None

    def run(self, settings: object) -> int:
        try:
            with contextlib.suppress(Disconnected):
                self._begin(settings)
                self._serve()
            while True:  # Sending fails first when the other side ends, and its last messages say why it did.
                self.channel.receive()
        except _Ended as ended:
            status = int(ended.args[0])
            if self.has_begun and status != 128 + signal.SIGINT:  # Ctrl-C does not settle what was queued.
                self.pending.remove()
            return status
        except BrokenPipeError:
            self.pending.remove()
            raise

    def _begin(self, settings: object) -> None:
        route = self.route
        request = {"arguments": route.arguments, "alias": route.alias, "settings": settings, "home": str(home())}
        request |= {"has_project": route.needs != "nothing", "terminals": [os.isatty(each) for each in (0, 1, 2)]}
        self.channel.send("command", request)
        if route.needs != "nothing":
            from hpcjobs.remote.project import send_project

            self.files = send_project(self.channel, Path.cwd(), route.needs == "files", route.arguments)
        earlier = self.pending.left_behind()
        is_edited = earlier is not None and earlier["files"] != self.files
        if earlier and is_edited and earlier["is_known"]:  # The user knows of that run, and wants another.
            self.pending.remove()
            earlier = None
        piped = sys.stdin.buffer.read() if route.reads_input else b""
        self.channel.send("run", earlier and {**earlier, "is_edited": is_edited}, piped)
        self.has_begun = True

    def _serve(self) -> None:
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, self._interrupt)
        try:
            while True:
                self._answer(self.channel.receive())
        finally:
            if signal.getsignal(signal.SIGINT) == self._interrupt:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def _answer(self, message: Message) -> None:
        if message.kind == "queueing":
            self.pending.write(**message.data, files=self.files, is_known=False)
            self.channel.send("noted")
        elif message.kind == "following":
            self.followed = message.data
            self.pending.remove()
        elif message.kind == "read":
            self._send_aside("in", lambda: os.read(0, message.data))
        else:
            module, _, function = HANDLERS[message.kind].partition(":")
            getattr(importlib.import_module(module), function)(self.channel, message)

    def _interrupt(self, *_: object) -> None:
        """A second Ctrl-C does not wait for the login node."""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._send_aside("interrupt", bytes)

    def _send_aside(self, kind: str, payload: Callable[[], bytes]) -> None:
        """The main thread goes on passing on output, and may itself be in the middle of a message."""

        def send() -> None:
            data = b""
            with contextlib.suppress(OSError):  # Closed input is empty input.
                data = payload()
            with contextlib.suppress(Disconnected):
                self.channel.send(kind, payload=data)

        with signals_held():
            threading.Thread(target=send, daemon=True).start()

    def after_a_break(self) -> tuple[str, str]:
        """What is known of the command, and how to carry on."""
        hpcjobs, run = shlex.join(["hpcjobs", "--host", self.route.alias]), self.pending.note.get("run")
        again = "run the same command again"
        if self.followed:
            if run:
                self.pending.write(is_known=True)
            rank = f" --rank {self.route.rank}" if self.route.rank else ""
            fix = f"follow it with `{hpcjobs} logs -f {self.followed}{rank}`, which starts at the log's first line"
            if "--try" in self.route.arguments:
                message = f"; trial {self.followed} goes on, and the run that waits for it starts if it passes"
                return message, f"{fix}; `{hpcjobs} status` shows both"
            if run == self.followed and "--wait" in self.route.arguments:
                fix += f", or {again}: with unchanged files it waits for this run, and submits no other"
            return f", which does not stop run {self.followed}", fix
        if self.pending.path:
            message = f" while run {run} was being submitted, so it is not known whether it is queued"
            return message, f"{again}: it submits only if that run is not queued"
        if self.route.submits:
            return ", and nothing was submitted", again
        return " before the command had ended" if self.has_begun else ", and the command was not run", again
