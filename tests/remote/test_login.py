"""Starting hpcjobs on login nodes as they are."""

import os
import shutil
import sys

import pytest

from tests.support import need

PYTHON = os.path.realpath(sys.executable)
NOISE = r"printf 'Welcome \377'; echo quota >/dev/stderr"


@pytest.fixture
def bare(laptop):
    """A login node that has not been sent hpcjobs yet."""
    (laptop.login / ".hpcjobs/versions").unlink()
    return laptop


@pytest.mark.parametrize(
    ("shell", "files"),
    [
        ("bash", {".bash_profile": f"set -eu; {NOISE}; read -r; cd /; sleep 30 & export SCRATCH=/s; umask 027"}),
        (
            "tcsh",
            {".cshrc": "echo -n hello", ".login": f"{NOISE}\nsetenv SCRATCH /s\numask 027", ".logout": "echo bye"},
        ),
        ("tcsh", {".shell": "/bin/bash", ".bash_profile": "exec tcsh", ".cshrc": "setenv SCRATCH /s\numask 027"}),
    ],
    ids=["bash", "tcsh", "exec-tcsh"],
)
def test_a_job_gets_the_login_shells_variables_and_its_noise_is_dropped(laptop, shell, files):
    need(shutil.which(shell), f"{shell} is not installed")
    laptop.there("status").ok()
    for name, text in {".shell": shutil.which(shell), **files}.items():
        (laptop.login / name).write_text(f"{text}\n")
    laptop.write("it's é.yaml", 'run: echo "$SCRATCH ${MINE-none} $(umask)"')
    done = laptop.there("submit", "it's é.yaml", "--backend", "local", "--wait", env={"MINE": 1, "SCRATCH": "/here"})
    assert done.ok().out == "/s none 0027\n"
    assert "Welcome" not in done.err


def test_hpcjobs_is_sent_once_as_pure_python_and_a_setup_line_chooses_its_python(bare):
    old = bare.login / "old"
    old.mkdir()
    for name in ("bash", "sed", "grep", "sh"):
        (old / name).symlink_to(shutil.which(name))
    (old / "python3").write_text("#!/bin/sh\necho 3.6\n")
    (old / "python3").chmod(0o755)
    listed = r"printf 'python/3.9\npython/3.12(D)\n' >&2"
    modules = f"module() {{ [[ $1 == load ]] || {listed}; PATH=$PATH:{os.path.dirname(PYTHON)}; }}"
    (bare.login / ".bash_profile").write_text(f"unset BASH_ENV; PATH={old}; {modules}; export -f module\n")
    refused = bare.there("status")
    assert refused.status == 1
    assert f"found: 3.6 at {old}/python3" in refused.err
    assert "`hosts: {far: {setup: module load python/3.12}}`" in refused.err

    bare.configure("hosts: {far: {setup: module load python/3.12}}")
    assert ["sending hpcjobs" in bare.there("status").ok().err for _ in range(2)] == [True, False]
    (version,) = (bare.login / ".hpcjobs/versions").iterdir()
    assert not list(version.rglob("*.so"))
    bare.run(version / "bin/python", "-I", "-c", "import submitit, hpcjobs.backends.submitit").ok()

    (version / "bin/python").unlink()  # As when the site removes that Python.
    assert "sending hpcjobs" in bare.there("status").ok().err


def test_a_failing_setup_line_is_shown_with_its_output(laptop):
    laptop.configure("hosts: {far: {setup: echo no such module; false}}")
    refused = laptop.there("status")
    assert refused.status == 1
    assert "\n    no such module\n" in refused.err
    assert "hosts.far.setup" in refused.err


def test_a_start_up_file_that_replaces_the_commands_shell_is_named(laptop):
    need(shutil.which("tcsh"), "tcsh is not installed")
    (laptop.login / "shell").write_text("#!/bin/sh\nexec tcsh\n")
    (laptop.login / "shell").chmod(0o755)
    (laptop.login / ".shell").write_text(str(laptop.login / "shell"))
    refused = laptop.there("status")
    assert refused.status == 255
    assert "runs another shell in place of ssh's command" in refused.err


def test_a_login_node_without_slurm_on_its_path_gets_the_line_that_loads_it(laptop):
    laptop.there("status").ok()
    (laptop.login / ".bash_profile").write_text('bash() { /bin/bash "$@"; }; PATH=/nowhere\n')
    refused = laptop.there("init")
    assert refused.status == 1
    assert f"`hosts: {{far: {{setup: module load slurm}}}}` in {laptop.home}/config.yaml" in refused.err


def test_a_home_folder_that_cannot_take_hpcjobs_is_named(bare):
    (bare.login / ".hpcjobs/versions").write_text("")
    refused = bare.there("status")
    assert refused.status == 255
    assert f"cannot install hpcjobs in {bare.login}/.hpcjobs/versions" in refused.err


def test_a_site_that_forbids_multiplexing_gets_one_plain_connection_a_command(laptop):
    laptop.configure("hosts: {far: {multiplex: false}}")
    laptop.write("job.yaml", "run: echo hello")
    assert laptop.there("submit", "job.yaml", "--backend", "local", "--wait").ok().out == "hello\n"
    (login,) = laptop.logins
    assert "ControlPath=none" in login
    assert "ControlMaster" not in login


def test_the_sockets_path_fits_on_macos(laptop, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCJOBS_HOME", str(tmp_path / ("long" * 30)))
    laptop.there("status").ok()
    (option,) = (word for word in laptop.logins[0].split() if "ControlPath" in word)
    assert len(option.partition("=")[2].replace("%C", "c" * 40)) + len(".") + 16 < 104  # ssh adds a suffix at first.


@pytest.mark.parametrize("alias", ["-oProxyCommand=x", "", "two words"])
def test_what_is_no_host_does_not_reach_ssh(laptop, alias):
    refused = laptop.hpcjobs(f"--host={alias}", "status")
    assert (refused.status, laptop.logins) == (1, [])
    assert "is not a host" in refused.err
