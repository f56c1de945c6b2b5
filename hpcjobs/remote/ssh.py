"""A session of the system's OpenSSH, with hpcjobs running at its other end."""

import contextlib
import os
import re
import shlex
import signal
import stat
import subprocess
import sys
import threading
import zlib
from pathlib import Path
from typing import IO

from hpcjobs.core.findings import Place, Refusal, error, refusal
from hpcjobs.core.locations import home
from hpcjobs.remote.channel import signals_held
from hpcjobs.spec.config import Host

_HERE = Path(__file__).parent
_KEPT_FOR = "8h"
_NOT_KEPT = "-oControlPath=none"
_REFUSING = r"(?m)^(controlmaster false|controlpersist no)$"
_LAST_LINES = 10
_NOT_BASH = 97  # From login.sh.
# What the user's config may ask for their own logins, and a command cannot have.
_FOR_A_COMMAND = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes")


class Unreachable(Refusal):
    """hpcjobs did not start on the login node, or its answer was lost."""


class Session:
    def __init__(self, alias: str, host: Host) -> None:
        self.alias, self.host = alias, host
        self.place = Place(f"--host {alias}")
        self.noise: list[bytes] = []  # What ssh and the login scripts printed.
        options = self._options()
        self._is_ready = False
        with signals_held():  # ssh inherits this, so Ctrl-C reaches hpcjobs alone, which passes it on.
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                ["ssh", *options, "--", alias, "bash"], stdin=pipe, stdout=pipe, stderr=pipe
            )
            self.listener = threading.Thread(target=self._listen, args=[self.process.stderr, options], daemon=True)
            self.listener.start()
        assert self.process.stdin
        assert self.process.stdout
        self.incoming, self.outgoing = self.process.stdout, self.process.stdin
        self._mark = f"hpcjobs-{os.urandom(8).hex()}"
        self._write((_HERE / "login.sh").read_bytes() + f"log_in {self._mark}\n".encode())

    def _options(self) -> list[str]:
        with self._ssh("-G") as plain, self._ssh("-G", "-F", str(_HERE / "unless_refused.conf")) as probe:
            (printed, complaint), probed = plain.communicate(), probe.communicate()[0]
        if plain.returncode:
            raise refusal("ssh", self.place, f"ssh refuses this host: {complaint.strip()}", "see `man ssh_config`")
        own = dict(line.partition(" ")[::2] for line in printed.splitlines())
        options = list(_FOR_A_COMMAND)
        if own.get("serveraliveinterval", "0") == "0":
            options.append("-oServerAliveInterval=15")
        is_refused = not probe.returncode and ("controlpath " not in probed or re.search(_REFUSING, probed))
        if not self.host.multiplex or (is_refused and "controlpath" not in own):
            return [*options, _NOT_KEPT]
        if is_refused:
            return [*options, "-oControlMaster=no"]  # It still uses a connection that the user has opened.
        if "controlpath" not in own:
            options.append(f"-oControlPath={_socket_pattern()}")
        if own.get("controlpersist", "no") == "no":
            options.append(f"-oControlPersist={_KEPT_FOR}")
        return [*options, "-oControlMaster=auto"] if own.get("controlmaster") in ("false", "true") else options

    def _ssh(self, *options: str) -> "subprocess.Popen[str]":
        """For a question that needs no login."""
        command, pipe = ["ssh", *options, "--", self.alias], subprocess.PIPE
        try:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, errors="replace")
        except FileNotFoundError:
            raise refusal("ssh", self.place, "ssh was not found", "install OpenSSH's client") from None

    def _is_kept(self, options: list[str]) -> bool:
        with self._ssh(*options, "-Ocheck") as check:
            check.communicate()
        return not check.returncode

    def _listen(self, errors: IO[bytes], options: list[str]) -> None:
        """A login may come with instructions for its second factor. Once a connection is kept, the rest is noise."""
        is_own_login = _NOT_KEPT in options
        while chunk := os.read(errors.fileno(), 4096):
            is_own_login |= b"mux_client" in chunk  # The kept connection was refused, and ssh logs in anew.
            if not self._is_ready and (is_own_login or not self._is_kept(options)):
                with contextlib.suppress(OSError):
                    os.write(2, chunk)
            else:
                self.noise.append(chunk)

    def start(self) -> None:
        """Returns once hpcjobs is running there, which the first time means sending it."""
        from hpcjobs.remote.bundle import Bundle  # While the login scripts run.

        mark, setup, bundle = self._mark, self.host.setup or "", Bundle()
        call = shlex.join(["start", bundle.version(setup), setup, (_HERE / "install.py").read_text()])
        self._write(f"{call}\n".encode())
        said: dict[str, list[str]] = {}
        for line in self.incoming:
            if not line.startswith(mark.encode()):
                self.noise.append(line)
                continue
            word, _, rest = line.decode(errors="replace").removeprefix(mark).strip().partition(" ")
            said.setdefault(word, []).append(rest)
            if word == "ready":
                self._is_ready, self.noise = True, []
                return
            if word == "send":
                sys.stderr.write(f"sending hpcjobs to {self.alias}, once for this version\n")
                archive = bundle.archive()
                self._write(b"%d\n%s" % (len(archive), archive))
        raise self._failure(said)

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # What was printed says why.
            self.outgoing.write(data)
            self.outgoing.flush()

    def _failure(self, said: dict[str, list[str]]) -> Refusal:
        config = home() / "config.yaml"
        if "no-python" in said:
            found = ", ".join(dict.fromkeys(said.get("old", []))) or "none"
            module = said.get("module", ["python/3.11"])[-1].partition("(")[0].strip()
            line = f"hosts: {{{self.alias}: {{setup: module load {module}}}}}"
            message = f"the login node has no Python 3.10 or later on its PATH; found: {found}"
            return refusal("no-python", self.place, message, f"load one with a line such as `{line}` in {config}")
        if "setup-failed" in said:
            message = f"`{self.host.setup}` failed on the login node{self.last_words()}"
            return refusal("host-setup", self.place, message, f"correct `hosts.{self.alias}.setup` in {config}")
        words = self.last_words()
        if self.process.wait() == _NOT_BASH:
            message = "a start-up file on the login node runs another shell in place of ssh's command"
            fix = "in ~/.bashrc there, do that only at a terminal, as in `[ -t 0 ] && exec tcsh`"
        elif self.process.returncode in (255, -signal.SIGKILL, -signal.SIGTERM):
            message = f"the login failed, or the connection broke; the command was not run{words}"
            fix = f"check that `ssh {self.alias}` works, then run the command again"
        else:
            message = f"hpcjobs did not start on the login node, so the command was not run{words}"
            fix = f"check that `ssh {self.alias} bash --version` works, and that your home folder there has room"
        return Unreachable(error("ssh", self.place, message, fix))

    def last_words(self) -> str:
        """Of a session that has ended, as the end of a message."""
        self.listener.join(1)
        lines = [line for line in b"".join(self.noise).decode(errors="replace").splitlines() if line.strip()]
        return "".join(f"\n    {line}" for line in lines[-_LAST_LINES:]) + "\n   " * bool(lines)

    def close(self) -> None:
        """A kept connection has a process of its own, and stays."""
        self.process.terminate()
        with contextlib.suppress(OSError):
            self.outgoing.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)  # At a prompt, it has to switch the terminal's echo on again.


def _socket_pattern() -> str:
    """A socket's path has room for about 100 bytes, and macOS's $TMPDIR alone takes half of them."""
    folder = f"/tmp/hpcjobs-{os.getuid()}"
    os.makedirs(folder, 0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        fix = "remove it, or give the host a `ControlPath` in ~/.ssh/config"
        raise refusal("ssh", Place(folder), "the folder for kept connections is not yours alone", fix)
    return f"{folder}/{zlib.crc32(bytes(home())):08x}-%C"
