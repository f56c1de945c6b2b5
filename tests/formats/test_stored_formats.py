"""What a released hpcjobs stored must open in every later one. Add a folder for a new format, and change none."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from hpcjobs import api
from tests.support import ROOT

NO_SLURM = {"PATH": "/nowhere"}


@pytest.fixture
def stored(project):
    shutil.copytree(Path(__file__).with_name("1"), project.home)
    return project


def test_a_config_of_format_1(stored):
    assert stored.header("run: x")["account"] == "stored"


def test_a_run_folder_of_format_1(stored):
    (run,) = stored.hpcjobs("status", "7", "--json", env=NO_SLURM).ok().json["runs"]
    assert [(job["id"], job["step"], job["state"], job["exit_code"], job["restarts"]) for job in run["jobs"]] == [
        ("7_0", "train", "COMPLETED", 0, 0),
        ("7_1", "train", "TIMEOUT", 143, 2),
        ("8", "summary", "CANCELLED", None, 0),
    ]
    assert stored.hpcjobs("logs", "7_0", env=NO_SLURM).ok().out == "stored output\n"
    first = stored.hpcjobs("report", "--json", env=NO_SLURM).ok().json["jobs"][0]
    assert (first["values"], first["metrics"]["accuracy"]) == ({"args.lr": "0.10"}, 0.5)


@pytest.fixture
def changed(project):
    """A packed sweep with a retry and a second attempt, as a cluster left it, less its scripts."""
    shutil.copytree(Path(__file__).with_name("1-changed"), project.home, symlinks=True)
    (folder,) = (project.home / "runs").iterdir()
    for record in folder.rglob("*.json"):
        record.write_text(record.read_text().replace('"/project', f'"{project.folder}'))
    for path in folder.rglob("*"):  # Results are matched to jobs by their times, which git does not keep.
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    return folder


def test_a_run_folder_of_format_1_with_a_pack_a_retry_and_a_change(project, changed):
    (run,) = project.hpcjobs("status", "packed", "--json", env=NO_SLURM).ok().json["runs"]
    assert [(job["id"], job["state"], job["exit_code"], job["retries"]) for job in run["jobs"]] == [
        ("85_0:0", "COMPLETED", 0, 0),
        ("85_0:1", "COMPLETED", 0, 1),
        ("88_0:2", "COMPLETED", 0, 0),
        ("88_0:3", "FAILED", 1, 0),
    ]
    assert run["note"] == "a stored run"
    assert [each["set"] for each in run["attempts"]] == [{"env.MOST": "2"}, {"env.MOST": "3"}]
    assert project.hpcjobs("logs", "88_0:3", "--attempt", "1", env=NO_SLURM).ok().out == "point 4, most 2\n"
    jobs = project.hpcjobs("report", "--json", env=NO_SLURM).ok().json["jobs"]
    assert [(job["values"]["env.MOST"], job["metrics"]["score"]) for job in jobs] == [
        ("2", 1),
        ("2", 2),
        ("3", 3),
        ("3", 4),
    ]


def test_such_a_run_is_changed_again(changed, monkeypatch):
    monkeypatch.setattr("hpcjobs.backends.slurm_view.queued_jobs", lambda *_: ([], None))
    resumed = api.resume(changed, overrides=["env.MOST=4"], backend="local", notify=[].append)
    assert (resumed.wait(), api.attempt_log(resumed, 3)) == ("COMPLETED", "point 4, most 4\n")


def test_its_records_have_a_version_and_its_files_are_in_the_manual(changed):
    files = [path for path in changed.rglob("*") if path.is_file() and changed / "code" not in path.parents]
    assert {json.loads(path.read_text())["format"] for path in files if path.suffix == ".json"} == {1}
    names = {re.sub(r"\d+", "N", path.name) for path in files if path.parent.name != "logs"}
    manual = (ROOT / "docs/runs.md").read_text()
    assert [name for name in names if not re.search(f"[`/]{re.escape(name)}`", manual)] == []
