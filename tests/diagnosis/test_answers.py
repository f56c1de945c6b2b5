"""What `why` and `status` say, and what they never say."""

import re

import pytest

from hpcjobs import api
from hpcjobs.diagnosis import JobFacts, diagnose
from hpcjobs.diagnosis.causes import all_rules
from tests.diagnosis.test_ordering import LMOD, TRAINING, raised


@pytest.mark.parametrize(
    "ending",
    [
        "fatal: not a git repository (or any of the parent directories): .git",
        "F0101 10:00:00.1 77 reader.cc:12] Check failed: size > 0",
        "[2026-01-01 10:00:00,000][train][ERROR] - the flux is low",
        "2026-01-01 10:00:00 | CRITICAL | no flux",
        "Could not read the flux table",
        "Could not read the flux table\nJob finished at 10:00\nFri Jan  2 10:00:00 UTC 2026",
        "the flux table does not exist.",
        "Too many restarts, giving up",
        "ERROR: the flux is low.\nSee the manual,\nand ask your administrator.\n-----------",
        "  \u00d7 Nothing provides flux\n  ╰─▶ Because it is not in the index",
        "flux: table.c:9: read: Assertion `size > 0' failed.",
        "SystemExit: 2",
        "panic: runtime error: index out of range",
    ],
)
def test_a_log_that_ends_in_a_fatal_line_shows_a_failure(why, ending):
    (cause,) = why(f"{TRAINING}{ending}\n")
    assert cause.evidence == ending.splitlines()[0].strip()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/train.txt", "relative-path-not-found"),
        ("/tmp/data/train.txt", "node-local-path"),
        ("/project/train.txt", "absolute-path-not-found"),
        ("~/train.txt", "path-not-expanded"),
    ],
)
@pytest.mark.parametrize(
    "line",
    [
        "FileNotFoundError: [Errno 2] No such file or directory: '{}'",
        "RuntimeError: Parent directory {} does not exist.",
        "cp: cannot stat '{}': No such file or directory",
        "/var/spool/slurmd/job7/slurm_script: line 9: {}: No such file or directory",
    ],
)
def test_a_missing_file_is_explained_by_its_kind_of_path(why, line, path, expected):
    (cause,) = why(line.format(path), JobFacts("FAILED", "", 1))
    assert cause.id == expected
    assert path in cause.cause
    assert "/tmp" not in (cause.cause + cause.fix).replace(path, "")
    (in_snapshot,) = why(line.format(path), JobFacts("FAILED", "", 1, has_snapshot=True))
    assert ("snapshot" in in_snapshot.cause) == (expected == "relative-path-not-found")


def test_only_what_may_pass_is_answered_with_another_submission():
    again = re.compile(r"submit\w* (\w+ )?again|hpcjobs resume|try (again|later)", re.IGNORECASE)
    assert {rule.id for rule in all_rules().values() if again.search(rule.fix)} == {
        *("cancelled", "node-failure", "controller-unreachable", "pack-ended-first"),
        *("requeues-used", "stopped-for-requeue", "timeout-status"),  # The work goes on from its checkpoint.
        *("dependency-failed", "gpu-hardware-fault"),  # After a change.
    }


@pytest.mark.parametrize(
    "line",
    [
        "python: Error while finding module specification for 'torch.a' (ModuleNotFoundError: No module named 'torch')",
        "python: Error while finding module specification for 'torch.a' (ImportError: No module named torch)",
        "ModuleNotFoundError: No module named 'torch'; 'a' is not a package",
        "/usr/bin/python3: No module named torch",
    ],
)
def test_a_missing_packages_name_stands_alone(why, line):
    assert [cause.cause for cause in why(line)] == ["The job's Python has no module 'torch'."]


def test_a_failed_module_is_explained_once(why):
    (cause,) = why(f"{LMOD}hpcjobs: error: module torch/9 did not load; try: module avail torch\n")
    assert cause.cause.startswith("The module torch/9 did not load")


def test_status_shows_the_cause_and_keeps_it(project):
    project.write("train.py", "print(open('data/train.txt'))")
    ended = project.complete("time: 1m\nsnapshot: true\nrun: python3 train.py\n")
    assert ended.job["cause"] == "data/train.txt not in the snapshot"
    assert "ran in a snapshot" in api.why(ended.run).causes[0].cause
    assert project.hpcjobs("status").ok().out.rstrip().endswith(ended.job["cause"])

    log, kept = api.status(ended.run).jobs[0].log, ended.folder / "causes.json"
    log.write_text("x" * log.stat().st_size)
    assert api.list_runs().runs[0].jobs[0].cause == ended.job["cause"], "the log is not read again"
    log.write_text(TRAINING * 1000 + raised("KeyError: 'a'"))
    assert api.status(ended.run).jobs[0].cause == "KeyError at train.py:9"
    for damage in ("", "[]", '{"format": 1, "causes": 3}', '{"format": 9}'):
        kept.write_text(damage)
        assert api.status(ended.run).jobs[0].cause == "KeyError at train.py:9"


def test_a_fatal_line_in_a_separate_error_log_shows_a_failure(tmp_path):
    logs = [tmp_path / "job.out", tmp_path / "job.err"]
    logs[0].write_text(TRAINING)
    logs[1].write_text("FATAL: the flux is low\n")
    assert [cause.evidence for cause in diagnose(logs, JobFacts("UNKNOWN"))] == ["FATAL: the flux is low"]


@pytest.mark.parametrize(
    "ending",
    [
        "srun: error: Unable to allocate resources: No error",
        "sbatch: error: Unable to establish control machine address\n"
        "sbatch: error: Batch job submission failed: No such file or directory",
    ],
)
def test_a_controller_whose_name_is_unknown_is_no_refusal(why, ending):
    log = "error: get_addr_info: getaddrinfo() failed: Name or service not known\n"
    log += 'error: slurm_set_addr: Unable to resolve "head"\n'
    log = log.replace("error:", f"{ending.split()[0]} error:")
    assert [cause.id for cause in why(f"{log}{ending}\n")] == ["controller-name-unknown"]
