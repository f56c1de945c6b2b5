"""A command on a login node behaves as it does here."""

import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support import HPCJOBS, until


@pytest.mark.parametrize(
    "arguments", [("gpus", "--json"), ("status",), ("status", "--json"), ("status", "--bogus"), ("recipes", "probe")]
)
def test_output_and_exit_status_are_those_of_the_local_command(laptop, arguments):
    laptop.there("status").ok()
    assert laptop.there(*arguments) == laptop.hpcjobs(*arguments)


@pytest.fixture
def running(laptop, tmp_path):
    """A run that prints without end."""
    laptop.write("job.yaml", f"run: until [ -e {tmp_path}/end ]; do seq 1000; sleep 0.1; done")
    yield laptop.there("submit", "job.yaml", "--backend", "local", "--json").ok().json["run"]
    (tmp_path / "end").touch()


def servers(laptop):
    """hpcjobs' processes on the login node, but for jobs."""
    listed = subprocess.run(["pgrep", "-f", f"{laptop.login}/.*hpcjobs.cli.served"], capture_output=True)
    return listed.stdout.split()


def test_a_command_that_is_stopped_leaves_nothing_running_but_the_job(laptop, running):
    interrupted, piped, killed = (
        laptop.start("logs", "-f"),
        laptop.start("logs", "-f"),
        laptop.start("status", "--watch"),
    )
    assert [each.stdout.readline()[:1] for each in (interrupted, piped, killed)] == ["1", "1", "R"]
    assert len(servers(laptop)) == 3
    interrupted.send_signal(signal.SIGINT)
    piped.stdout.close()
    killed.kill()
    assert "error" not in interrupted.communicate()[1]
    assert (interrupted.returncode, piped.wait()) == (130, 1)
    assert re.fullmatch(r"(run \S+: \w+\n)*", piped.stderr.read())
    until(lambda: not servers(laptop), 20)
    assert laptop.there("status", "--json").json["runs"][0]["state"] == "RUNNING"


def test_a_question_is_answered_from_here_and_other_commands_leave_the_input_alone(laptop):
    laptop.write("job.yaml", r"run: printf 'caf\xc3\xa9 \xff\r\n'")
    laptop.there("submit", "job.yaml", "--backend", "local", "--wait").ok()
    logs = subprocess.run(
        ["sh", "-c", '"$@"; cat', "-", *HPCJOBS, "--host=far", "logs"], input=b"!", stdout=subprocess.PIPE
    )
    assert logs.stdout == b"caf\xc3\xa9 \xff\r\n!"
    assert "no answer came" in laptop.there("clean", "job").err
    assert "removed 1 run" in laptop.there("clean", "job", stdin="y\n").ok().out
    assert laptop.runs == []


def test_a_terminal_here_is_one_there(laptop, running):
    ours, theirs = pty.openpty()
    watching = laptop.start("status", "--watch", stdout=theirs)
    assert os.read(ours, 4).startswith(b"\x1b[2J")
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 130


def test_closed_output_is_no_error(laptop):
    laptop.run("sh", "-c", '"$@" >&- 2>&-', "-", *HPCJOBS, "--host=far", "gpus").ok()


def test_a_full_path_into_the_project_is_found_from_a_folder_below(laptop):
    recipe = laptop.write("job.yaml", "run: echo hello")
    laptop.write("sub/notes", "")
    laptop.run("git", "init", "-q").ok()
    assert "echo hello" in laptop.run("env", "-C", "sub", *HPCJOBS, "--host=far", "render", recipe).ok().out


def test_a_log_can_be_piped_in(laptop):
    log = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'timm'\n"
    assert "timm" in laptop.there("why", "-", stdin=log).ok().out
