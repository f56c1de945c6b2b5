"""What `why` makes of a stalled job's stacks, and of silence before a time limit."""

from types import SimpleNamespace

import pytest

from hpcjobs.diagnosis import JobFacts
from hpcjobs.runs.silence import hung_for

TORCH = "/env/lib/python3.11/site-packages/torch"
ALL_REDUCE = f"{TORCH}/distributed/distributed_c10d.py:2417:all_reduce"
LOADING = f"{TORCH}/utils/data/dataloader.py:1133:_try_get_data"
WORKER = f"{TORCH}/utils/data/_utils/worker.py:309:_worker_loop"
JOIN = f"{TORCH}/multiprocessing/spawn.py:132:join"
WAITING = f"{ALL_REDUCE} /p/train.py:20:main"
TIME_LIMIT = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-10T15:27:25 DUE TO TIME LIMIT ***\n"


def process(pid, frames="", parent=1, state="S", name="python", **variables):
    lines = [f"Process {pid}, parent {parent}, state {state}: {name}", *(f"{a}={b}" for a, b in variables.items())]
    if frames:
        lines += ["Thread 0x1 (most recent call first):", '  File "/p/logger.py", line 3 in run', ""]
        lines += ["Current thread 0x2 (most recent call first):"]
        lines += ['  File "{}", line {} in {}'.format(*frame.split(":")) for frame in frames.split()]
    return "".join(f"{line}\n" for line in lines)


def ranks(*stacks, size=None):
    return "".join(process(10 + n, each, RANK=n, WORLD_SIZE=size or len(stacks)) for n, each in enumerate(stacks))


@pytest.fixture
def stalled(why, tmp_path):
    def causes(stacks, before="", folder=tmp_path / "stacks/12.0"):
        (tmp_path / "stacks/12.0").mkdir(parents=True)
        (tmp_path / "stacks/12.0/n1.txt").write_text(stacks)
        log = f"{before}hpcjobs: error: the job stalled: no output and no file for 1200 s; stacks: {folder}\n"
        log += "RuntimeError: Connection closed by peer\nsrun: error: n1: task 0: Killed\n"
        return why(log, JobFacts("FAILED", exit_code=125))

    return causes


CASES = {
    "two ranks": (
        ranks(WAITING, "/p/train.py:9:main"),
        "Rank 1 is at train.py:9, while rank 0 waits in a collective at train.py:20.",
    ),
    "hundreds": (
        ranks(*[WAITING] * 300, "/usr/lib/python3.8/queue.py:1:get /p/data.py:9:read", *[WAITING] * 211),
        "Rank 300 is at data.py:9, while ranks 0-299, 301-511 wait in a collective at train.py:20.",
    ),
    "scattered": (
        ranks(*(WAITING if n % 2 else f"/p/a.py:{n % 10}:f" for n in range(100))),
        "10 ranks (0, 10, 20, 30, ...) are at a.py:0, while 10 ranks (2, 12, 22, 32, ...) are at a.py:2; "
        "50 ranks (1, 3, 5, 7, ...) wait in a collective at train.py:20; 30 more are elsewhere.",
    ),
    "all alike": (ranks(WAITING, WAITING, WAITING), "All 3 ranks wait in a collective at train.py:20."),
    "one process": (ranks("/p/caf\\xe9.py:4:f"), "The program is at café.py:4."),
    "another collective": (
        ranks(WAITING, WAITING, f"{ALL_REDUCE} /p/train.py:30:main"),
        "Rank 2 waits in a collective at train.py:30, while ranks 0, 1 wait in a collective at train.py:20.",
    ),
    "the same helper": (
        ranks(*[f"{WAITING} /p/run.py:{line}:go" for line in (5, 5, 7)]),
        "Rank 2 waits in a collective at train.py:20 (called from run.py:7), "
        "while ranks 0, 1 wait in a collective at train.py:20 (called from run.py:5).",
    ),
    "a rank has ended": (
        ranks(WAITING, WAITING, size=3),
        "Rank 2 had ended or could not be reached, while ranks 0, 1 wait in a collective at train.py:20.",
    ),
    "a rank of two has ended": (
        ranks("/p/train.py:9:main", size=2),
        "Rank 1 had ended or could not be reached, while rank 0 is at train.py:9.",
    ),
    "in the kernel": (
        ranks(WAITING, size=2) + process(20, state="D", RANK=1) + process(21, parent=20, name="tee", RANK=1),
        "Rank 1 is blocked in the kernel (by a file system or a driver), "
        "while rank 0 waits in a collective at train.py:20.",
    ),
    "workers": (
        ranks(WAITING, f"{LOADING} /p/train.py:15:main")
        + process(30, f"{WORKER} /p/train.py:15:main", parent=11, RANK=1)
        + process(31, f"/p/data.py:6:__getitem__ {WORKER} /p/train.py:15:main", parent=11, RANK=1)
        + process(32, "/p/pool.py:2:work", parent=10, RANK=0, WORLD_SIZE=2)
        + process(33, "/p/monitor.py:1:watch", SLURM_PROCID=0),
        "Rank 1 is at train.py:15 (its DataLoader worker is at data.py:6), "
        "while rank 0 waits in a collective at train.py:20.",
    ),
    "spawned": (
        process(10, f"{JOIN} /p/train.py:50:main", RANK=0, WORLD_SIZE=1)
        + process(11, "/usr/lib/python3.8/multiprocessing/resource_tracker.py:189:main", 10, RANK=0, WORLD_SIZE=1)
        + process(12, WAITING, parent=10, RANK=0, WORLD_SIZE=1)
        + process(13, "/p/train.py:9:main", parent=10, RANK=0, WORLD_SIZE=1, TORCH_RANK=1),
        "Rank 1 is at train.py:9, while process 12 on n1 waits in a collective at train.py:20.",
    ),
    "damaged": ("\0\0Process x\n  File\nRANK=\n", "No Python stack was recorded."),
}


@pytest.mark.parametrize(("stacks", "finding"), CASES.values(), ids=CASES)
def test_the_rank_that_differs_comes_first(stalled, stacks, finding):
    (cause,) = stalled(stacks)
    assert (cause.id, cause.cause) == ("stalled", f"The job stalled: it wrote no output and no file for 20m. {finding}")


def test_a_rank_that_reads_a_result_from_its_gpu_only_waits(stalled, tmp_path):
    (source := tmp_path / "train.py").write_text("total += loss.item()\nsock.recv(1)\n")
    (cause,) = stalled(ranks(f"{source}:1:main", f"{source}:2:main"))
    assert cause.fix.startswith(f"Find out why rank 1 does not get past {source}:2.")


def test_no_rank_is_blamed_on_a_tie(stalled):
    (cause,) = stalled(ranks("/p/a.py:1:f", "/p/a.py:2:f"))
    assert cause.fix.startswith("Find out why the ranks took different paths")


def test_the_stacks_are_found_in_a_copy_of_the_run(stalled):
    assert "Rank 1 is at a.py:9" in stalled(ranks(WAITING, "/p/a.py:9:f"), folder="/gone/stacks/12.0")[0].cause


@pytest.mark.parametrize(("steps", "first"), [(0, "gpu-out-of-memory"), (50, "stalled")])
def test_an_error_is_the_root_cause_unless_training_went_on(stalled, steps, first):
    log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    causes = stalled("", log + "".join(f"step {step} loss 0.5\n" for step in range(steps)))
    assert (causes[0].id, len(causes)) == (first, 2)


@pytest.mark.parametrize(
    ("function", "then", "stack", "first"),
    [
        ("main", "going on\n", "/p/a.py:9:f", "stalled"),
        ("main", "", "/p/a.py:9:f", "exception"),
        ("main", "going on\n", "/usr/lib/python3.8/threading.py:1388:_shutdown", "exception"),
        ("_bootstrap_inner", "going on\n", "/p/a.py:9:f", "exception"),
    ],
    ids=["caught", "hangs in its handler", "hangs at its exit", "ended a thread"],
)
def test_a_traceback_is_not_the_root_cause_if_the_program_went_on(stalled, function, then, stack, first):
    log = f'Traceback (most recent call last):\n  File "/p/a.py", line 4, in {function}\n    f()\nKeyError: 3\n'
    causes = stalled(ranks(WAITING, stack), log + then)
    assert (causes[0].id, len(causes)) == (first, 2)


def test_more_time_is_not_advised_for_a_hang(why):
    (cause,) = why(TIME_LIMIT, JobFacts("TIMEOUT", hung_for=5400))
    assert (cause.id, "1h30m" in cause.cause, "`time`" in cause.fix) == ("hung", True, False)


@pytest.mark.parametrize(
    ("state", "counts", "seconds"),
    [
        ("TIMEOUT", "3000 60 7200", 3000),
        ("TIMEOUT", "1800 60 86400", 1800),
        ("TIMEOUT", "900 60 86400", None),
        ("TIMEOUT", "3000 2900 7200", None),
        ("TIMEOUT", "10 0 12", None),
        ("TIMEOUT", "", None),
        ("CANCELLED", "3000 60 7200", None),
    ],
)
def test_which_silence_is_a_hang(tmp_path, state, counts, seconds):
    (tmp_path / "silence").write_text(counts)
    assert hung_for(SimpleNamespace(state=state, task=SimpleNamespace(folder=tmp_path))) == seconds
