"""Logs of every shape and size."""

import gzip
import os
import random
import threading

import pytest

from hpcjobs.diagnosis import diagnose, prefilter
from hpcjobs.diagnosis.causes import all_rules
from hpcjobs.diagnosis.scan import CHUNK_BYTES

ERROR = b"RuntimeError: CUDA out of memory.\n"
STEP = b"step 7 loss 0.5" + b" ." * 200 + b"\n"


def repeated(line, chunks=3):
    return line * (chunks * CHUNK_BYTES // len(line))


@pytest.fixture(params=["hyperscan", "plain"])
def _either_search(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(prefilter, "fast_search", lambda: None)
    else:
        pytest.importorskip("hyperscan")


@pytest.mark.parametrize(
    "log",
    [
        b"caf\xe9 \xff\xfe\n" + ERROR,
        b"\0" * 5000 + b"\n" + ERROR,
        b"a\r\n" + ERROR.replace(b"\n", b"\r\n"),
        b"a\n 10%\r 20%\r" + ERROR.strip(),
        b"a\n\x1b[1;35mRuntimeError\x1b[0m: \x1b[35mCUDA out of memory.\x1b[0m\n",
        (b"a\n" + ERROR).decode().encode("utf-16"),
        gzip.compress(b"a\n" + ERROR, mtime=0),
        gzip.compress(b"a\n" + ERROR, mtime=0)[:-6],
    ],
    ids=["latin-1", "nul", "crlf", "progress", "colour", "utf-16", "gzip", "cut-gzip"],
)
def test_odd_encodings(why, log):
    (cause,) = why(log)
    assert (cause.id, cause.evidence, cause.line) == ("gpu-out-of-memory", ERROR.decode().strip(), 2)


@pytest.mark.parametrize("log", [b"", b"\n\n", b"\x1f\x8bnot gzip", random.Random(0).randbytes(50_000)], ids=len)
def test_empty_and_binary_logs_show_nothing(why, log):
    assert why(log) == []


def test_missing_files_and_folders_are_passed_over(tmp_path):
    assert diagnose([tmp_path / "missing", tmp_path]) == []


def test_a_pipe_is_read_from_an_offset(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[b"Killed\n" + ERROR], daemon=True)
    writer.start()
    assert [(cause.id, cause.line) for cause in diagnose([pipe], starts=[7])] == [("gpu-out-of-memory", 2)]
    writer.join()


def test_an_offset_skips_earlier_submissions(why):
    earlier = b"Killed\n" + repeated(STEP)
    assert [cause.line for cause in why(earlier + ERROR, offset=len(earlier))] == [earlier.count(b"\n") + 1]
    assert why(earlier, offset=len(earlier)) == []
    assert why(ERROR, offset=len(earlier)), "a truncated log is all new"


@pytest.mark.usefixtures("_either_search")
@pytest.mark.parametrize(
    "filler",
    [
        STEP,
        b"WARNING: CUDA out of memory in the search" + STEP,
        b"[rank1]: RuntimeError: Connection closed by peer" + STEP,
        STEP.replace(b"\n", b"\r"),
        STEP.strip(),
    ],
    ids=["training", "near-miss", "consequence", "progress", "one-line"],
)
def test_a_cause_in_the_middle_of_a_large_log(why, filler):
    half = repeated(filler)
    (cause,) = why(half + ERROR.replace(b"\n", filler[-1:]) + half)
    assert (cause.id, cause.line) == ("gpu-out-of-memory", half.count(b"\n") + 1)
    assert "CUDA out of memory" in cause.evidence
    assert len(cause.evidence) < 600


@pytest.mark.usefixtures("_either_search")
@pytest.mark.parametrize("shift", [10, 50, 70])
def test_a_traceback_across_two_chunks(why, shift):
    before = repeated(STEP, 2)[: 2 * CHUNK_BYTES - 1000].ljust(2 * CHUNK_BYTES - shift) + b"\n"
    traceback = b'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nBadBatch: label 12\n'
    assert [cause.evidence for cause in why(before + traceback + repeated(STEP))] == ["BadBatch: label 12"]


@pytest.mark.usefixtures("_either_search")
def test_the_prefilter_passes_every_example():
    for rule in (rule for rule in all_rules().values() if rule.matches or rule.hints):
        for example in (example for example in rule.examples if not rule.reasons or "error:" in example):
            assert list(prefilter.Prefilter().places(STEP + example.encode() + b"\n")), example


def test_a_start_in_the_middle_forgets_what_came_before(why):
    assert why(ERROR + repeated(STEP) + b"hpcjobs: start 2 of job 7\n" + repeated(STEP)) == []


@pytest.mark.parametrize("share", [0.2, 0.8])
@pytest.mark.parametrize("step", [STEP, STEP.replace(b"\n", b" ")], ids=["lines", "one-line"])
def test_a_large_log_keeps_its_line_numbers(why, step, share):
    earlier, before = b"Killed\n" + repeated(STEP, 1), repeated(step, 1) * round(share * 15)
    log = earlier + before + ERROR + repeated(step, 1) * round((1 - share) * 15)
    assert [(cause.id, cause.line) for cause in why(log, offset=len(earlier))] == [
        ("gpu-out-of-memory", (earlier + before).count(b"\n") + 1)
    ]


def test_a_start_late_in_a_large_log_drops_the_earlier_ones(why):
    before = b"Killed\n" + repeated(STEP, 6) + b"hpcjobs: start 2 of job 7\n" + repeated(STEP)
    assert [(cause.id, cause.line) for cause in why(before + ERROR)] == [("gpu-out-of-memory", before.count(b"\n") + 1)]
