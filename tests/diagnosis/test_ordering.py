"""The root cause comes first."""

import pytest

from hpcjobs.diagnosis import JobFacts, diagnose, diagnose_text

PEER_LOST = "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:4000"
SIGTERM = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15"
GPU_FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
NO_TORCH = "ModuleNotFoundError: No module named 'torch'"
LMOD = 'Lmod has detected the following error: The following module(s) are unknown: "torch/9"\n\nPlease check it.\n'
WATCHDOG = "[rank0]:[E ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL()\n"
STEP_CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n"
CANCELLED = STEP_CANCELLED.replace("STEP 7.0", "JOB 7")
TIME_LIMIT = CANCELLED.replace(":00 ***", ":00 DUE TO TIME LIMIT ***")
REQUEUED = CANCELLED.replace(":00 ***", ":00 DUE TO JOB REQUEUE ***")
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
EXITED = "srun: error: n1: task 0: Exited with exit code 1\n"
THREAD_LEFT = "terminate called without an active exception\n"
CHAINED = "\nDuring handling of the above exception, another exception occurred:\n\n"
TRAINING = "".join(f"epoch {epoch} loss 0.5\n" for epoch in range(30))


def raised(exception, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', "    step()", exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


def torchrun_report(rank, status):
    return raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + (
        "train.py FAILED\n------\nFailures:\n  <NO_OTHER_FAILURES>\n------\n"
        "Root Cause (first observed failure):\n[0]:\n  host      : n2\n"
        f"  rank      : {rank} (local_rank: 1)\n  exitcode  : {status} (pid: 77)\n  error_file: <N/A>\n"
    )


CASES = {
    "module before import": (LMOD + raised(NO_TORCH), "module-load-failed python-package-missing"),
    "module that did not matter": (LMOD + TRAINING + raised(GPU_FULL), "gpu-out-of-memory module-load-failed"),
    "one rank fails": (
        raised(PEER_LOST, "[rank0]: ")
        + raised(GPU_FULL, "[rank3]: ")
        + WATCHDOG
        + torchrun_report(0, 1)
        + STEP_CANCELLED,
        "gpu-out-of-memory",
    ),
    "own exception before a known one": (
        raised("KeyError: 'x'", "[rank1]: ") + raised(GPU_FULL, "[rank2]: "),
        "exception gpu-out-of-memory",
    ),
    "a timeout long after an error": (raised("KeyError: 'x'") + TRAINING + WATCHDOG, "collective-timeout exception"),
    "a fault that was caught": (
        raised("OSError: Stale file handle") + raised("KeyError: 'x'"),
        "exception file-system-fault",
    ),
    "many ranks count once": ("".join(raised(GPU_FULL, f"{task}: ") for task in range(16)), "gpu-out-of-memory"),
    "time limit": (raised(PEER_LOST) + TIME_LIMIT + raised(SIGTERM) + raised("ValueError: closed file"), "time-limit"),
    "crash, then a hang": (raised(GPU_FULL) + TIME_LIMIT, "gpu-out-of-memory time-limit"),
    "hang, then scancel": (WATCHDOG + STEP_CANCELLED + CANCELLED, "collective-timeout cancelled"),
    "kill is reported last": (
        raised("struct.error: short read") + torchrun_report(1, -9) + OOM_KILL,
        "host-out-of-memory",
    ),
    "NCCL's own reason": (
        raised("RuntimeError: NCCL error in: x.cpp:1, invalid usage")
        + "Last error:\nDuplicate GPU detected : rank 1\n",
        "duplicate-gpu",
    ),
    "loader's inner error": (
        raised("OSError: Caught OSError in DataLoader worker process 0.")
        + "Original "
        + raised("OSError: Stale file handle"),
        "file-system-fault",
    ),
    "handled first": (raised("KeyError: 'a'") + CHAINED + raised(NO_TORCH), "python-package-missing"),
    "message of several lines": (raised("AssertionError: ") + "Found no NVIDIA driver on your system.\n", "no-driver"),
    "warning that explains": (
        "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n"
        + raised("RuntimeError: No CUDA GPUs are available"),
        "driver-too-old no-gpu",
    ),
    "last words of a shell": (
        "cp: cannot stat 'data': No such file or directory\n" + EXITED,
        "relative-path-not-found",
    ),
    "torchrun's headings are no last words": (torchrun_report(1, -6), "aborted"),
    "last words before an abort": ("cannot map the table\n" + torchrun_report(1, -6), "unknown aborted"),
    "abort at exit": (TRAINING + THREAD_LEFT + torchrun_report(1, -6), "thread-at-exit aborted"),
    "abort after a timeout": (WATCHDOG + THREAD_LEFT, "collective-timeout"),
    "abort after a complaint": ("ERROR: no flux\n" + THREAD_LEFT, "unknown thread-at-exit"),
    "abort at an exception's exit": (raised("KeyError: 'x'") + THREAD_LEFT + torchrun_report(1, -6), "exception"),
    "abort at a signal's exit": (TIME_LIMIT + THREAD_LEFT, "time-limit"),
    "abort of a rank whose peer failed": (raised(PEER_LOST) + THREAD_LEFT + OOM_KILL, "host-out-of-memory"),
    "old warning": ("UserWarning: This DataLoader will create 8 worker processes\n" + TRAINING + EXITED, "unknown"),
    "last words before MPI's": ("ERROR: no flux\nMPI_ABORT was invoked on rank 1\n", "unknown mpi-rank-failed"),
    "a complaint, then a signal": ("could not find gcc\n" + raised(SIGTERM), "terminated"),
    "said again, more exactly": (raised("FileNotFoundError: none") + "Error: [Errno 2] '/tmp/a'\n", "node-local-path"),
    "traceback cut off": ('Traceback (most recent call last):\n  File "a.py", line 1\n', "unknown"),
    "latest start only": (
        raised(GPU_FULL) + "hpcjobs: start 2 of job 7\n" + raised(NO_TORCH),
        "python-package-missing",
    ),
    "latest start is healthy": (TIME_LIMIT + "hpcjobs: start 2 of job 7\n" + TRAINING, ""),
    "requeued by another script": (REQUEUED + raised(SIGTERM) + TRAINING + raised(GPU_FULL), "gpu-out-of-memory"),
    "requeued and healthy": (REQUEUED + raised(SIGTERM) + EXITED + TRAINING, ""),
    "requeues used": (
        "hpcjobs: error: the time limit was reached and all 2 requeues are used\n" + TIME_LIMIT,
        "requeues-used",
    ),
}


@pytest.mark.parametrize(("log", "expected"), CASES.values(), ids=CASES)
def test_order(why, log, expected):
    assert [cause.id for cause in why(log)] == expected.split()


@pytest.mark.parametrize(
    ("prefix", "name"), [("[rank3]: ", "rank 3"), ("3: ", "task 3"), ("[default3]:", "local rank 3")]
)
def test_the_programs_own_exception_is_named_with_its_rank(why, prefix, name):
    mine, other = raised("BadBatch: label 12", prefix).splitlines(), raised(PEER_LOST, "[rank0]: ").splitlines()
    (cause,) = why("".join(f"{first}\n{second}\n" for first, second in zip(other, mine, strict=True)))
    assert cause.cause == f"On {name}, the program raised BadBatch: label 12."
    assert (cause.evidence, cause.line) == (f"{prefix}BadBatch: label 12", 8)


def test_a_signal_in_torchruns_report_beats_the_other_ranks_errors(why):
    (cause,) = why(raised(PEER_LOST, "[rank0]: ") + torchrun_report(0, 1) + torchrun_report(5, -11) + STEP_CANCELLED)
    assert cause.id == "segmentation-fault"
    assert "rank 5" in cause.cause


@pytest.mark.parametrize("prefix", ["slurmstepd-n1: ", "[2026-01-01T00:00:00.008] "], ids=["24.11", "26.05"])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", "cancelled"),
        (" DUE to SIGNAL Terminated", "cancelled"),
        (" DUE TO TIME LIMIT", "time-limit"),
        (" DUE TO PREEMPTION", "preempted"),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "node-failure"),
        (" DUE to SIGNAL Killed ***\nerror: Exceeded job memory limit\n", "host-out-of-memory"),
    ],
)
def test_the_endings_as_newer_slurms_word_them(why, prefix, ending, expected):
    log = "srun: Job step aborted: Waiting up to 17 seconds for job step to finish.\nsrun: got SIGCONT\n"
    for entity in ("STEP 7.0", "JOB 7"):
        log += f"{prefix}error: *** {entity} ON n1 CANCELLED AT 2026-01-01T00:00:00{ending} ***\n"
    log += "srun: forcing job termination\nsrun: error: n1: task 1: Exited with exit code 1\n"
    assert [cause.id for cause in why(log)] == [expected]


def task_exit(task, status):
    return f"srun: error: n1: task {task}: Exited with exit code {status}\n"


TERMINATED = STEP_CANCELLED + "srun: error: n1: tasks 2-3: Terminated\n"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (task_exit(1, 3) + TERMINATED, "Rank 1 of srun exited with status 3"),
        (task_exit(0, 1) + TERMINATED, "Rank 0 of srun exited with status 1"),
        (raised(PEER_LOST) + task_exit(0, 1) + task_exit(1, 3) + TERMINATED, "Rank 1 of srun exited with status 3"),
        (torchrun_report(5, 3) + task_exit(1, 1) + TERMINATED, "Rank 5 exited with status 3"),
        ("bash: line 9: 7 Segmentation fault _program\n" + task_exit(1, 139), "On rank 1 of srun, a process crashed"),
        (raised(GPU_FULL) + task_exit(1, 3) + TERMINATED, "GPU memory ran out"),
        (STEP_CANCELLED + task_exit(1, 3), "The step was cancelled"),
    ],
)
def test_the_rank_that_exits_first_is_named_and_not_those_that_srun_ends(why, log, expected):
    assert why(log, JobFacts("FAILED", "", 143))[0].cause.startswith(expected)


def test_the_runtimes_own_fix_is_passed_on(why):
    (cause,) = why(
        "cifar: error: lost contact with another rank: reset; fix: look for an earlier error\n"
        + raised("hpcjobs.runtime.errors.JobError: checkpoint a.pt is {damaged}; fix: delete it")
    )
    assert (cause.cause, cause.fix) == ("The program stopped: checkpoint a.pt is {damaged}.", "delete it")


def test_a_separate_error_log_is_read(tmp_path):
    output, errors = tmp_path / "job.out", tmp_path / "job.err"
    output.write_text(TRAINING)
    errors.write_text(raised(GPU_FULL))
    (cause,) = diagnose([output, errors], JobFacts("FAILED", "", 1, output))
    assert (cause.file, cause.line) == (str(errors), 4)


def test_the_state_says_why_a_step_was_cancelled(why):
    assert [cause.id for cause in why(STEP_CANCELLED + CANCELLED + raised(SIGTERM), JobFacts("PREEMPTED"))] == [
        "preempted"
    ]


def test_a_node_that_waited_at_the_exit_barrier_is_no_failed_rendezvous(why):
    barrier = (
        "ERROR:torch.distributed.elastic.agent.server.api:Error waiting on exit barrier. Elapsed: 300.2 seconds\n"
        'Traceback (most recent call last):\n  File "api.py", line 9, in _exit_barrier\nRuntimeError: Socket Timeout\n'
    )
    assert [cause.id for cause in why(barrier)] == ["nodes-ended-apart"]
    assert [cause.id for cause in why(barrier + "[rank0]: OSError: [Errno 122] Disk quota exceeded\n")] == [
        "quota-exceeded"
    ]


@pytest.mark.parametrize(
    "ending",
    [
        "hpcjobs: error: the trial failed: the program made no progress for 30 s",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-10T15:27:25 DUE TO TIME LIMIT ***",
    ],
)
def test_a_retry_after_the_jobs_end_does_not_undo_it(ending):
    (cause,) = diagnose_text(ending)
    assert diagnose_text(f"{ending}\nRetrying the connection\n") == [cause]
