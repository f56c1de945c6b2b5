"""Follows docs/tutorial.md: writes its files, makes its edits, runs its commands and compares what they print."""

import re
import sys
from pathlib import Path

from tests.support import ROOT, give_to_alice

# Run ids, job ids, nodes, a line of the log, and what was measured.
VARYING = re.compile(
    r"\d{8}-\d{6}-\w+|(?<=job )\d+|(?<=FAILED )\d+|(?<=COMPLETED )\d+|\b(cpu|kepler|pascal)\d|(?<=\.log:)\d+"
    r"|\d+\.\d+|(?<=seconds )\d+|\d\d:\d\d:\d\d"
)
# Whether these lines appear depends on timing.
PASSING = re.compile(r"\.\.\.|run \S+ (PENDING|RUNNING)|cpu_percent|memory_mb|try |srun: |torch\.distributed\.Dist")
# torchrun prints this, and still succeeds, when the first node leaves their exit barrier a moment too early.
EXIT_BARRIER = re.compile(r"^\[W.*TCPStore.*\n(?:.*\n)*?.*Error waiting on exit barrier.*\n(?:E\d{4} .*\n)*", re.M)


def lasting_lines(text):
    text = EXIT_BARRIER.sub("", text)
    return {VARYING.sub("N", " ".join(line.split())) for line in text.splitlines() if line and not PASSING.match(line)}


def apply(folder, diff):
    heading, *lines = diff.splitlines(keepends=True)
    path = folder / heading.removeprefix("--- ").strip()
    before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))


def test_the_tutorial(login, torch_venv, tmp_path):
    # In place of the `sh` blocks, which install from the network.
    home = tmp_path / "alice"
    home.mkdir()
    (home / "torch-env").symlink_to(torch_venv)
    give_to_alice(home)
    env = {"HOME": home, "HPCJOBS_HOME": home / ".hpcjobs", "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}

    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M):
        if language in ("python", "yaml"):
            login.write(text.partition("\n")[0].removeprefix("# "), text)
        elif language == "diff":
            apply(login.folder, text)
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                command, _, shown = step.partition("\n")
                result = login.run("bash", "-c", f"{command} 2>&1", env=env)
                printed = result.out.replace(str(home), "/home/alice")
                assert lasting_lines(shown) <= lasting_lines(printed), f"$ {command}\n{printed}"
                assert "..." in shown or lasting_lines(printed) <= lasting_lines(shown), f"$ {command}\n{printed}"
                assert result.status == (1 if ".yaml:" in shown and ": error: " in shown else 0), command

    assert len(list(home.glob(".hpcjobs/runs/*/final.pt"))) == 1
