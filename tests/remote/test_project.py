"""Whole commands from a laptop: what a job finds of the project, and the files that come back."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hpcjobs import api
from hpcjobs.cli.outputs import write_all
from hpcjobs.core.findings import Refusal
from tests.projects import make_wheel, uv_variables
from tests.remote.test_sending import commit
from tests.support import until

LOCAL = ("--backend", "local", "--json")


def copy_of(laptop):
    (copy,) = laptop.login.glob(".hpcjobs/projects/[!.]*")
    return copy


def test_each_run_keeps_its_code_and_finds_what_was_put_on_the_cluster(laptop, tmp_path):
    gate = tmp_path / "gate"
    recipe = f"time: 5m\nenv_file: .env\nsetup: until [[ -e {gate} ]]; do sleep 0.1; done\nrun: bash train.sh\n"
    laptop.write("job.yaml", recipe)
    laptop.write("train.sh", "echo first $TOKEN $(<data/set)")
    laptop.write(".gitignore", ".env\ndata/\n")
    laptop.write(".env", "TOKEN=laptop")
    head = commit()
    refused, copy = laptop.there("submit", "job.yaml", *LOCAL), copy_of(laptop)
    assert ".env: note: this was not sent, as it is ignored" in refused.err
    assert f"to {copy}/.env on the cluster" in refused.err
    (copy / ".env").write_text("TOKEN=cluster")
    (copy / "data").mkdir()
    (copy / "data/set").write_text("by-hand")
    try:
        with laptop.start("submit", "job.yaml", "--wait", *LOCAL) as waiting:
            until(lambda: list(laptop.login.glob(".hpcjobs/runs/*/started")))
            laptop.write("train.sh", "echo second")
            second = laptop.there("submit", "job.yaml", *LOCAL).ok().json  # The one that waits does not hold it up.
            gate.touch()
            first = json.loads(waiting.communicate()[0])
    finally:
        gate.touch()
    assert "first cluster by-hand" in Path(first["jobs"][0]["log"]).read_text()
    assert (first["code"]["commit"], first["code"]["dirty"]) == (head, False)
    assert Path(second["dir"], "code/train.sh").read_text() == "echo second"
    again = laptop.there("rerun", first["run"], "--wait", *LOCAL).ok()
    assert "first cluster by-hand" in again.err
    laptop.write("train.sh", "echo third")
    current = laptop.there("rerun", first["run"], "--code", "current", "--wait", *LOCAL).ok()
    assert "third" in current.err
    assert current.json["code"]["dirty"]


def test_a_command_waits_while_another_has_yet_to_take_its_snapshot(laptop):
    laptop.write("job.yaml", "time: 5m\nrun: hostname\n")
    laptop.there("check", "job.yaml").ok()
    copy = copy_of(laptop)
    hold = "import fcntl, sys; file = open(sys.argv[1], 'a'); fcntl.lockf(file, fcntl.LOCK_EX); print(); input()"
    command = [sys.executable, "-uc", hold, copy.with_name(f".{copy.name}") / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        laptop.write("new.py", "")
        with laptop.start("check", "job.yaml") as waiting:
            assert "waiting for another command" in waiting.stderr.readline()
            assert not (copy / "new.py").exists()
            other.communicate(b"\n")
            waiting.communicate()
    assert (waiting.returncode, (copy / "new.py").exists()) == (0, True)


def test_results_and_pages_come_to_the_laptop_and_do_not_travel_back(laptop):
    laptop.write("job.yaml", """time: 5m\nrun: echo 1 >"$HPCJOBS_RUN_DIR/it's é.txt"; echo hello\n""")
    run = laptop.there("submit", "job.yaml", "--wait", *LOCAL).ok().json["run"]
    done = laptop.there("pull", "--json").ok().json
    assert (done["dir"], done["findings"]) == (str(laptop.folder / run), [])
    assert (laptop.folder / run / "it's é.txt").read_text() == "1\n"
    laptop.write("mine/job.log", "mine")
    assert "mine/job.log: warning: not fetched" in laptop.there("pull", run, "-omine").ok().err
    assert laptop.there("report", "--html").ok().err == f"wrote report-{run}.html\n"
    assert run in (laptop.folder / f"report-{run}.html").read_text()
    laptop.there("report", "--html", f"report-{run}.html").ok()
    assert "hpcjobs did not write it" in laptop.there("report", "--html", "job.yaml").err
    laptop.write("mine.html", "<!doctype html><title>Notes on hpcjobs</title>")
    assert "hpcjobs did not write it" in laptop.there("report", "--html", "mine.html").err
    for output, more in (("one.sh", ()), ("several", ("--sweep", "time=1m,2m"))):
        arguments = ("render", "job.yaml", *more, "-o")
        said = laptop.hpcjobs(*arguments, f"../here/{output}").ok().err
        assert laptop.there(*arguments, f"../far/{output}").ok().err == said.replace("../here", "../far")
    assert laptop.run("diff", "-r", "-x", "*.zip", "../here", "../far").ok()
    assert (laptop.folder / "../far/hpcjobs.zip").exists()
    assert not (copy_of(laptop) / run).exists()


@pytest.mark.parametrize(
    ("form", "more"),
    [("torchrun", ""), ("sbatch", "sweep: {time: [1m, 2m]}"), ("sbatch", "sweep: {args.a: [1, 2]}\npack: 2")],
)
def test_only_hpcjobs_own_scripts_are_replaced(project, form, more):
    api.write_scripts(project.write("job.yaml", f"time: 5m\nrun: echo\n{more}"), "out/", format=form, check=False)
    files = {path: (path.read_bytes(), 0o644) for path in Path("out").iterdir()}
    write_all(files)
    for path in files:
        path.write_text("#!/bin/bash\nhpcjobs submit job.yaml\n")
        with pytest.raises(Refusal, match="hpcjobs did not write it"):
            write_all({path: files[path]})


def test_a_project_that_may_be_sent_may_have_a_snapshot(laptop):
    laptop.write("job.yaml", "time: 5m\nrun: wc -c weights\n")
    os.truncate(laptop.write("weights", ""), 201 * 1024**2)
    done = laptop.there("submit", "job.yaml", "--wait", *LOCAL).ok()
    assert "weights: warning: this is the largest of 201.0 MiB" in done.err
    assert f"{201 * 1024**2} weights" in done.err
    shutil.rmtree(laptop.login / ".hpcjobs/runs")
    shutil.rmtree(copy_of(laptop))


def test_resume_takes_the_current_code_only_in_the_runs_own_project(laptop, tmp_path):
    laptop.write("job.yaml", "time: 5m\nrun: bash train.sh\n")
    laptop.write("train.sh", "echo 1 >out/step; exit 3")
    (laptop.folder / "out").mkdir()
    failed = laptop.there("submit", "job.yaml", "--set", "time=4m", "--wait", *LOCAL).json
    assert (failed["jobs"][0]["exit_code"], failed["set"]) == (3, {"time": "4m"})
    laptop.write("train.sh", "echo at step $(<out/step)")
    resume = ("resume", failed["run"], "--code", "current", "--wait")
    (tmp_path / "other").mkdir()
    assert "this command sent another" in laptop.there(*resume, cwd=tmp_path / "other").err
    assert "at step 1" in laptop.there(*resume).ok().out


def test_resume_and_rerun_notice_the_edits_on_the_laptop(laptop, tmp_path):
    laptop.write("job.yaml", "time: 5m\nrun: python3 train.py\n")
    laptop.write("train.py", "raise KeyError(1)")
    kept = laptop.there("submit", "job.yaml", *LOCAL).json["run"]
    bare = laptop.there("submit", "job.yaml", "--set", "snapshot=false", *LOCAL).json["run"]
    until(lambda: len(list(laptop.login.glob(".hpcjobs/runs/*/exit_status"))) == 2)
    assert "Fix the error at train.py:1." in laptop.there("why", kept).out
    laptop.write("train.py", "print('mended')")
    (tmp_path / "other").mkdir()
    assert "KeyError" in laptop.there("resume", bare, "--wait", cwd=tmp_path / "other").out
    assert "mended" in laptop.there("resume", bare, "--wait").ok().out
    assert copy_of(laptop)  # The other folder was not sent.
    laptop.write("new.py", "")
    assert "which the job still runs: new.py, train.py" in laptop.there("rerun", kept, "--wait").err


def test_resume_takes_the_current_code_from_a_home_folder(laptop):
    home = {"HOME": str(laptop.folder)}
    laptop.write("job.yaml", "time: 5m\nrun: bash train.sh\n")
    laptop.write("train.sh", "exit 3")
    run = laptop.there("submit", "job.yaml", "--wait", *LOCAL, env=home).json["run"]
    laptop.write("train.sh", "echo mended")
    assert "mended" in laptop.there("resume", run, "--code", "current", "--wait", env=home).ok().out


def test_without_a_connection_the_host_is_suggested_for_what_only_the_cluster_has(laptop):
    laptop.write("job.yaml", "time: 5m\nrun: echo\nsweep: {args.file: {glob: data/*}}\n")
    assert "--host" not in laptop.hpcjobs("check", "job.yaml").err
    laptop.configure("clusters: {far: {host: far}}")
    for command in ("check", "render"):
        assert "add `--host far`" in laptop.hpcjobs(command, "job.yaml").err


def test_uv_makes_its_environment_in_the_copy(laptop, frameworks, tmp_path):
    env = uv_variables(tmp_path, frameworks)
    make_wheel(tmp_path, "answer", "1", {"answer.py": "VALUE = 42"})
    laptop.write("pyproject.toml", '[project]\nname = "own"\nversion = "1"\ndependencies = ["answer"]\n')
    laptop.write("jobs/job.yaml", "time: 5m\nuv: true\nrun: uv run python -c 'import answer; print(answer.VALUE)'\n")
    laptop.run("uv", "sync", env=env).ok()
    with (laptop.login / ".bash_profile").open("a") as profile:
        profile.writelines(f"export {name}={value}{':$PATH' * (name == 'PATH')}\n" for name, value in env.items())
    assert (
        "42" in laptop.there("submit", "job.yaml", "--wait", "--backend", "local", cwd=laptop.folder / "jobs").ok().out
    )
    assert str(copy_of(laptop)) in (copy_of(laptop) / ".venv/bin/activate").read_text()
