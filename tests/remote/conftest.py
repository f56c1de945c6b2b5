"""A laptop and a login node on this machine, with a stand-in for ssh between them and no Slurm."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.support import HPCJOBS, ROOT, Project

_SSH = """\
#!/bin/bash
[[ $1 != -G ]] || {{ [[ $2 == -F ]] && echo controlpath unset || echo controlmaster false; exit; }}
[[ $* != *-Ocheck* ]] || exit 255
echo "$*" >>{calls}
cd {home} || exit
exec ${{CUT_AT:+{relay} "$CUT_AT" "${{LATE-}}"}} \\
  env -i HOME="$PWD" SHELL="$(<.shell)" PATH=/usr/bin:/bin setsid "$(<.shell)" -c "${{@: -1}}"
"""


class Laptop(Project):
    """`login` is the home folder at the other end of every alias. $CUT_AT and $LATE are for relay.py."""

    def __init__(self, folder, login, calls):
        super().__init__(folder)
        self.login, self._calls = login, calls

    @property
    def logins(self):
        """The arguments of each ssh session so far."""
        return self._calls.read_text().splitlines() if self._calls.exists() else []

    @property
    def runs(self):
        """Those on the login node that were handed to a backend."""
        return sorted(path.parent.parent for path in self.login.glob(".hpcjobs/runs/*/submissions/1.json"))

    def hpcjobs(self, *arguments, **options):
        result = self.run(*HPCJOBS, *arguments, **options)
        assert "Traceback" not in result.err, result.err
        return result

    def there(self, *arguments, **options):
        return self.hpcjobs("--host", "far", *arguments, **options)

    def start(self, *arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*HPCJOBS, "--host", "far", *arguments], text=True, **{**streams, **options})

    def configure(self, text):
        self.home.mkdir(exist_ok=True)
        (self.home / "config.yaml").write_text(text)


@pytest.fixture(scope="session")
def sent_versions(tmp_path_factory):
    """Shared, so that hpcjobs is sent and compiled once."""
    return tmp_path_factory.mktemp("versions")


@pytest.fixture
def laptop(project, tmp_path, sent_versions, monkeypatch):
    login, calls, ssh = tmp_path / "login", tmp_path / "calls", tmp_path / "bin/ssh"
    (login / ".hpcjobs").mkdir(parents=True)
    (login / ".hpcjobs/versions").symlink_to(sent_versions)
    (login / ".shell").write_text("/bin/bash")
    python = os.path.dirname(os.path.realpath(sys.executable))
    (login / ".bash_profile").write_text(f"PATH=$PATH:{shlex.quote(python)}\n")
    ssh.parent.mkdir()
    relay = shlex.join([sys.executable, str(ROOT / "tests/remote/relay.py")])
    ssh.write_text(_SSH.format(relay=relay, calls=shlex.quote(str(calls)), home=shlex.quote(str(login))))
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.environ['PATH']}")
    return Laptop(project.folder, login, calls)
