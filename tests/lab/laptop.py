"""The test cluster's laptop, whose files the login node cannot see."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from tests.support import Project

OWNER = 61002


class Laptop(Project):
    """It reaches the login node as `lab`, and answers the second factor by itself."""

    def __init__(self, lab):
        self.top = Path(tempfile.mkdtemp(dir=lab.folder / "laptop"))
        super().__init__(self.top / "project", lab, "--laptop")
        self.home, self.alices_home = self.top / "home", lab.folder / "home/alice"
        self.folder.mkdir()
        self.answer_with("123456")

    @property
    def login(self):
        """Alice on the login node, with the hpcjobs home that the laptop's commands use."""
        return _Login(self.alices_home, self.lab)

    @property
    def prompts(self):
        """How often the second factor has been asked for."""
        return len((self.top / "prompts").read_text()) if (self.top / "prompts").exists() else 0

    def answer_with(self, passcode):
        self.write("../askpass", f"#!/bin/sh\necho >>{self.top}/prompts\necho {passcode}\n", 0o755)

    def write(self, name, text, mode=0o644):
        path = super().write(name, text, mode)
        for each in (self.top, *self.top.rglob("*")):
            os.chown(each, OWNER, OWNER, follow_symlinks=False)
        return path

    def command(self, *words, env=None):
        asking = {"SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS": self.top / "askpass", "HPCJOBS_HOME": self.home}
        return super().command("env", "-C", self.folder, *words, env={**asking, "LANG": "C.UTF-8", **(env or {})})

    def set_login_shell(self, shell):
        passwd = self.lab.folder / "etc/passwd"
        passwd.write_text(re.sub(r"(?m)^(alice:.*:).*$", rf"\1{shell}", passwd.read_text()))

    def cut(self):
        """Ends every connection, as a lost network does."""
        self.lab.control("cut")

    def reset(self):
        """Only the hpcjobs that was sent stays."""
        self.cut()
        self.set_login_shell("/bin/bash")
        for path in (*self.alices_home.iterdir(), *self.alices_home.glob(".hpcjobs/*")):
            if path.name not in (".ssh", ".hpcjobs", "versions"):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


class _Login(Project):
    def command(self, *words, env=None):
        return super().command("env", "-C", self.folder, "-u", "HPCJOBS_HOME", *words, env=env)
