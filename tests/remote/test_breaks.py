"""A broken connection neither doubles nor loses a job."""

import json
import re

import pytest

from hpcjobs.core.findings import Refusal
from hpcjobs.remote.pending import Pending
from tests.support import until

SUBMIT = ("submit", "job.yaml", "--backend", "local")


@pytest.fixture(autouse=True)
def recipe(laptop):
    laptop.write("job.yaml", "run: echo hello")


def cut(laptop, message, *arguments, **variables):
    result = laptop.there(*arguments, env={"CUT_AT": message, **variables})
    assert result.status == 255, result.err
    return result.err


@pytest.mark.parametrize(
    ("message", "said", "queued"),
    [
        ("command", "nothing was submitted", 0),
        ("received", "nothing was submitted", 0),
        ("queueing", "nothing was submitted", 0),
        ("noted", "it is not known whether it is queued", 0),
        ("out", "it is not known whether it is queued", 1),
        ("exit", "it is not known whether it is queued", 1),
    ],
)
def test_the_same_submit_after_a_break_leaves_one_run(laptop, message, said, queued):
    assert said in cut(laptop, message, *SUBMIT)
    assert len(laptop.runs) == queued
    again = laptop.there(*SUBMIT, "--json").ok()
    assert [run.name for run in laptop.runs] == [again.json["run"]]
    assert again.json["jobs"][0]["id"]
    assert ("before the connection broke" in again.err) == bool(queued)
    until(lambda: list(laptop.login.glob(".hpcjobs/runs/*")) == laptop.runs, 20)


def test_a_command_that_has_not_noticed_the_break_cannot_submit_afterwards(laptop, tmp_path):
    cut(laptop, "noted", *SUBMIT, LATE=tmp_path / "late")
    run = laptop.there(*SUBMIT, "--json").ok().json["run"]
    (tmp_path / "late").touch()
    until(lambda: not (tmp_path / "late").exists(), 20)
    assert [each.name for each in laptop.runs] == [run]


def test_an_edit_after_a_break_is_not_taken_for_submitted(laptop):
    cut(laptop, "out", *SUBMIT)
    laptop.write("job.yaml", "run: echo edited")
    refused = laptop.there(*SUBMIT)
    assert (refused.status, len(laptop.runs)) == (1, 1)
    assert f"with the files as they were then, run {laptop.runs[0].name}" in refused.err
    assert laptop.there(*SUBMIT, "--wait").ok().out == "edited\n"


def test_a_run_that_was_cancelled_after_a_break_is_not_taken_for_submitted(laptop):
    laptop.write("job.yaml", "run: sleep 600")
    cut(laptop, "exit", *SUBMIT)
    laptop.there("cancel", "job").ok()
    refused = laptop.there(*SUBMIT)
    assert (refused.status, refused.out, len(laptop.runs)) == (1, "", 1)
    assert "has since been cancelled" in refused.err


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (b"", "damaged-note"),
        (b"\xff\0\0", "damaged-note"),
        (b"[]", "damaged-note"),
        (b'{"format": 1, "run": "a"}', "damaged-note"),
        (b'{"format": 2}', "newer-format"),
    ],
)
def test_a_note_that_cannot_be_read_is_not_taken_for_none(laptop, text, rule):
    pending = Pending("far", SUBMIT)
    note = laptop.write(laptop.home / f"pending/{pending.key}-0", "")
    note.write_bytes(text)
    with pytest.raises(Refusal) as refused:
        pending.left_behind()
    assert [(each.rule, each.file) for each in refused.value.findings] == [(rule, str(note))]


def test_a_note_of_format_1_is_read(laptop):
    pending = Pending("far", SUBMIT)
    note = {"format": 1, "run": "a", "dir": "/a", "number": 1, "files": "", "is_known": False}
    laptop.write(laptop.home / f"pending/{pending.key}-0", json.dumps(note))
    assert pending.left_behind() == note
    assert Pending("far", SUBMIT).left_behind() is None  # The first holds it.
    pending.remove()


def test_waiting_carries_on_and_ends_with_the_jobs_outcome(laptop, tmp_path):
    laptop.write("job.yaml", f"run: echo 0; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 99; exit 3")
    said = cut(laptop, "out", *SUBMIT, "--wait")
    (run,) = laptop.runs
    assert f"does not stop run {run.name}" in said
    following = re.search("`hpcjobs --host far (.*?)`", cut(laptop, "out", "logs", "-f", "--tail=1"))[1].split()
    (tmp_path / "go").touch()
    log = "".join(f"{number}\n" for number in range(100))
    assert laptop.there(*following).ok().out == log
    again = laptop.there(*SUBMIT, "--wait")
    assert (again.status, again.out, laptop.runs) == (1, log, [run])


def test_two_commands_that_are_alike_and_whole_make_two_runs(laptop):
    both = [laptop.start(*SUBMIT) for _ in range(2)]
    assert [each.wait() for each in both] == [0, 0], [each.stderr.read() for each in both]
    laptop.there(*SUBMIT).ok()
    assert len(laptop.runs) == 3
