"""A run that a released hpcjobs submitted, and that is still going, is taken over by this one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, until

RELEASES = ["d0cabe9"]

RECIPE = """
steps:
  train:
    max_parallel: 1
    sweep: {env.RATE: [1, 2]}
    run: |
      echo "start $RATE" | tee -a starts
      until test -e go; do sleep 0.2; done
      test "$RATE" = 1 -o -e fixed
      echo "{\\"loss\\": $RATE}" >"$HPCJOBS_RUN_DIR/metrics.json"
  summary:
    after: train
    run: echo summary | tee -a starts
"""


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    """Its command. The jobs find only today's package, as after an upgrade in place."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", request.param], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {request.param}; run `git fetch --unshallow`")
    source, installed = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("installed")
    subprocess.run(["tar", "x", "-C", source], input=archive.stdout, check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", installed, source]
    subprocess.run(pip, check=True, capture_output=True)
    installed.chmod(0o755)
    program = f"""
import sys
sys.path.insert(0, {str(installed)!r})
import hpcjobs.__main__ as main
assert main.__file__.startswith(sys.path[0])
main.run()
"""
    return sys.executable, "-c", program


@pytest.mark.parametrize("backend", ["sbatch", "submitit", "local"])
def test_it_is_followed_reported_and_resumed(login, released, backend):
    login.write("job.yaml", RECIPE)
    run = login.run(*released, "submit", "job.yaml", "--json", "--backend", backend).ok().json["run"]
    until((login.folder / "starts").exists)
    assert sorted(job["state"] for job in login.status(run)["jobs"]) == ["PENDING", "PENDING", "RUNNING"]
    assert "still" in login.hpcjobs("resume", run).err

    login.write("go", "")
    followed = login.hpcjobs("logs", "-f", run).ok().out
    assert ("start 1" in followed, "start 2" in followed) == (True, True)
    jobs = login.hpcjobs("report", run, "--json").ok().json["jobs"]
    assert [(job["state"], job["metrics"]) for job in jobs] == [
        ("COMPLETED", {"loss": 1}),
        ("FAILED", {}),
        ("CANCELLED", {}),
    ]

    login.write("fixed", "")
    resumed = login.hpcjobs("resume", run, "--wait", "--json").ok().json
    assert sorted((login.folder / "starts").read_text().splitlines()) == ["start 1", "start 2", "start 2", "summary"]
    assert Path(resumed["dir"], "steps/train/1/metrics.json").read_text() == '{"loss": 2}\n'


def test_it_is_cancelled(login, released):
    login.write("job.yaml", "sbatch: {begin: now+1hour}\nrun: 'true'\n")
    run = login.run(*released, "submit", "job.yaml", "--json").ok().json["run"]
    login.hpcjobs("cancel", run).ok()
    assert (login.status(run)["state"], login.sh("squeue -h")) == ("CANCELLED", "")


@pytest.mark.parametrize("backend", ["sbatch", "submitit"])
def test_it_is_resumed_with_a_change_and_rerun(login, released, backend):
    login.write("train.sh", 'echo "old $N $OK"; echo "saved $N" >"state-$N"; test "$N" = 1\n')
    login.write("job.yaml", "snapshot: true\nsweep: {env.N: [1, 2]}\nenv: {OK: 0}\nrun: bash train.sh\n")
    run = login.run(*released, "submit", "job.yaml", "--json", "--backend", backend).ok().json["run"]
    login.hpcjobs("logs", "-f", run).ok()
    login.write("train.sh", 'cat "state-$N"; test "$OK" = 1\n')

    failed = login.hpcjobs("resume", run, "--set", "env.OK=1", "--set", "memory=1G", "--wait")
    assert (failed.status, "old 2 1\n" in failed.out, "train.sh [source-changed]" in failed.err) == (1, True, True)
    copied = login.hpcjobs("rerun", run, "--set", "sbatch.begin=now+1hour", "--json").ok().json
    assert sorted(path.name for path in Path(copied["dir"], "code").iterdir()) == ["job.yaml", "lab.yaml", "train.sh"]
    assert "saved 2\n" in login.hpcjobs("resume", run, "--code", "current", "--wait").ok().out
    assert re.findall("old.*|saved.*", login.hpcjobs("logs", run, "--attempt", "1").ok().out) == ["old 1 0", "old 2 0"]
    jobs = login.hpcjobs("report", run, "--json").ok().json["jobs"]
    assert [job["values"] for job in jobs] == [
        {"env.N": "1", "env.OK": "0"},
        {"env.N": "2", "env.OK": "1", "memory": "1G"},
    ]
