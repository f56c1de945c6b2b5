"""`shell` from the laptop, and `--forward`."""

import contextlib
import fcntl
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
import unicodedata

from tests.support import HPCJOBS, ROOT, need, on_every_slurm, until

# It stands in for Jupyter: it listens on localhost alone, and sends back all that it gets.
ECHO = """\
import socket, sys, threading
server = socket.create_server(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])))
print("listening on", socket.gethostname(), flush=True)
def echo(connection):
    with connection:
        while data := connection.recv(65536):
            connection.sendall(data)
while True:
    threading.Thread(target=echo, args=server.accept()[:1], daemon=True).start()
"""
ASK = """\
import concurrent.futures, os, socket, sys, threading
def ask(_):
    data, connection = os.urandom(int(sys.argv[2])), socket.create_connection(("127.0.0.1", sys.argv[1]), 60)
    threading.Thread(target=lambda: connection.sendall(data) or connection.shutdown(socket.SHUT_WR)).start()
    return connection.makefile("rb").read() == data
print(all(concurrent.futures.ThreadPoolExecutor().map(ask, range(3))))
"""
# It stands in for TensorBoard's writer, which the tests do not install.
WRITER = """\
class Writer:
    def __init__(self, folder): self.lines = open(folder, "w")
    def add_scalar(self, *values): print(*values, file=self.lines)
    def close(self): self.lines.close()
"""


class Terminal:
    def __init__(self, command):
        self.ours, self.theirs = os.openpty()
        self.shown, self.settings = "", termios.tcgetattr(self.theirs)
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], **streams)

    def type(self, keys, until_shown):
        os.write(self.ours, keys.encode())
        while not (found := re.search(until_shown, self.shown)):
            assert select.select([self.ours], [], [], 90)[0], self.shown
            self.shown += os.read(self.ours, 65536).decode(errors="replace")
        self.shown = self.shown[found.end() :]
        return found

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)


def answers(user, port, size=10):
    return user.run(sys.executable, "-c", ASK, port, size).out == "True\n"


def test_a_terminal_and_jupyters_port_in_one_session(laptop):
    laptop.write("../home/config.yaml", "hosts: {lab: {multiplex: false}}")
    for path in (ROOT / "cookbook/jupyter").iterdir():
        laptop.write(path.name, path.read_text())
    laptop.write("venv/bin/activate", "PATH=$PWD/venv/bin:$PATH")
    laptop.write("venv/bin/jupyter", f"#!{sys.executable}\n{ECHO}", 0o755)
    shell = ("--host", "lab", "shell", "job.yaml", "--set", "venv=venv", "--forward", "8888")
    with contextlib.closing(Terminal(laptop.command(*HPCJOBS, *shell, env={"TERM": "vt220"}))) as terminal:
        terminal.type("", r"(?s)http://127.0.0.1:8888 leads to port 8888.*\(job\) cpu\d")
        terminal.type("echo $TERM $(stty size)\n", "vt220 30 100")
        fcntl.ioctl(terminal.ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        terminal.type("until stty size | grep 120; do sleep 0.1; done\n", "40 120")
        assert not answers(laptop, 8888)
        terminal.type("", r"nothing listens on port 8888 of cpu\d")
        terminal.type("bash start.sh\n", r"listening on cpu\d")
        assert answers(laptop, 8888, 3_000_000)
        terminal.type("\x03", r"(?s)KeyboardInterrupt.*\(job\) cpu\d")
        terminal.type("exit 3\n", "Relinquishing")
        assert terminal.process.wait(60) == 1
        assert termios.tcgetattr(terminal.theirs) == terminal.settings
    assert laptop.prompts == 1


def test_odd_names_go_there_and_back_with_tcsh_and_a_cut_ends_the_shells_job(laptop):
    need(shutil.which("tcsh"), "tcsh is not installed")
    laptop.set_login_shell(shutil.which("tcsh"))
    names = ["a b", 'it\'s "so"!', "café", unicodedata.normalize("NFD", "café"), "two\nlines"]
    for name in names:
        laptop.write(f"in put/{name}", name)
    laptop.write("job.yaml", "time: 5m\nrun: cp -r 'in put' \"$HPCJOBS_RUN_DIR\"\n")
    laptop.hpcjobs("--host", "lab", "submit", "job.yaml", "--wait").ok()
    laptop.hpcjobs("--host", "lab", "pull", "-o", "back").ok()
    assert {path.name: path.read_text() for path in (laptop.folder / "back/in put").iterdir()} == {
        name: name for name in names
    }
    shell = ("--host", "lab", "shell", "job.yaml")
    assert laptop.hpcjobs(*shell, stdin="cat 'in put/a b'; echo 2 >&2").ok().out == "a b"
    with contextlib.closing(Terminal(laptop.command(*HPCJOBS, *shell))) as terminal:
        terminal.type("", r"\(job\) cpu\d")
        laptop.cut()
        terminal.type("", "the connection broke")
        assert termios.tcgetattr(terminal.theirs) == terminal.settings
    until(lambda: not laptop.login.sh("squeue -h"))


@on_every_slurm
def test_ports_on_the_login_node_itself(login):
    login.write("job.yaml", "nodes: 2\nmemory: 1G\ntime: 5m\nlauncher: srun\nrun: hostname\n")
    login.write("echo.py", ECHO)
    server = (sys.executable, "echo.py", "--port", "6006")
    with contextlib.closing(Terminal(login.command(*server))) as other:
        other.type("", "listening")
        assert "port 6006 cannot be used here" in login.hpcjobs("shell", "job.yaml", "--forward", "6006:1").err
        with contextlib.closing(Terminal(login.command(*HPCJOBS, "shell", "job.yaml", "--forward=6006"))) as terminal:
            terminal.type("", r"(?s)port 6006 is not free here, so http://127.0.0.1:6007 leads.*\(job\) cpu\d")
            bobs = login.bob.command("srun", "-w", "cpu1", "--mem=100", "-t5", *server)
            with contextlib.closing(Terminal(bobs)) as bob:
                bob.type("", "listening")
                assert not answers(login, 6007)
                terminal.type("", "port 6006 of cpu1 is another user's")
                login.bob.sh("scancel --me")
                bob.process.wait(60)
            terminal.type(f"{' '.join(server)} &\n", "listening on cpu1")
            assert answers(login, 6007, 1_000_000)
            terminal.type("kill %1; exit 0\n", "Relinquishing")
            assert terminal.process.wait(60) == 0


def test_the_tensorboard_recipe_logs_into_its_run(login):
    login.sh(f"{sys.executable} -m venv --without-pip venv")
    recipe = login.copy_from_cookbook("tensorboard", "venv")
    login.write("tensorboard/summary.py", WRITER)
    assert (login.complete(recipe).ok().folder / "curves").read_text().startswith("loss 7.29")
