"""The watchdog, without Slurm and with a short grace for start-up."""

import os
import signal
import subprocess
import sys

import pytest

from hpcjobs.diagnosis import JobFacts, diagnose
from hpcjobs.planning import stall
from hpcjobs.render.node_files import bookkeeping, node_zip
from tests.render import scripts_alone
from tests.render.scripts_alone import await_events, events, started
from tests.support import shellcheck, until

pytestmark = pytest.mark.slow

# Rank 1 holds the GIL inside C and ignores SIGTERM. The others have a thread that keeps waking another.
HANGS = """
    import ctypes, os, signal, threading, time
    def wake():
        reader, writer = os.pipe()
        while os.write(writer, b"12345678") and os.read(reader, 8):
            time.sleep(0.05)
    print(f"own sitecustomize: {os.environ.get('OWN')}")
    if os.environ["RANK"] == "1":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
    threading.Thread(target=wake, daemon=True).start()
    os.fork()
    time.sleep(600)
"""
# Each way of making progress is the only one for longer than `stall`.
WORKS = """
    import os, pathlib, sys, threading, time
    def in_thread(work):
        return lambda: (thread := threading.Thread(target=work)).start() or thread.join()
    far = pathlib.Path(sys.argv[1])
    time.sleep(4)
    loaded = []
    for work in (
        lambda: loaded.append(b"x" * 2**20),
        lambda: print("WARNING: retrying"),
        lambda: far.write_text("1"),
        in_thread(lambda: far.write_text("a checkpoint")),
        pathlib.Path("alive").touch,
    ):
        for _ in range(14):
            work()
            time.sleep(0.3)
"""


@pytest.fixture(autouse=True)
def hurried(project, monkeypatch):
    monkeypatch.setattr(stall, "_LEAST_FOR_START_UP", 0)
    monkeypatch.setattr(scripts_alone, "bookkeeping", lambda: bookkeeping().replace("_SECONDS=30", "_SECONDS=2"))
    (project.folder / "run").mkdir()
    (project.folder / "run/hpcjobs.zip").write_bytes(node_zip())


def log_of(project):
    return (project.folder / "log").read_text()


def test_a_hung_job_is_ended_while_its_neighbour_writes_to_the_same_folder(project):
    project.write("hangs.py", HANGS)
    project.write("own/sitecustomize.py", "import os; os.environ['OWN'] = 'ran'")
    recipe = "stall: 2s\nlauncher: srun\nprocesses: 3\nrequeue: 1\nsetup: export PYTHONPATH=$PWD/own\n"
    recipe += "run: python hangs.py || true; echo later >>events\nteardown: echo $HPCJOBS_EXIT_STATUS >>events\n"
    neighbour = subprocess.Popen(["sh", "-c", "while sleep 0.2; do date >>checkpoint; done"])
    try:
        with started(project, recipe) as job:
            assert job.wait(120) == 125
        assert neighbour.poll() is None
    finally:
        neighbour.kill()
    assert (events(project), (project.folder / "run/exit_status").read_text()) == (["125"], "125\n")
    assert log_of(project).count("own sitecustomize: ran") == 3
    (cause,) = diagnose([project.folder / "log"], JobFacts("FAILED", exit_code=125))
    assert cause.cause.endswith("Rank 1 is at hangs.py:10, while ranks 0, 2 are at hangs.py:13.")
    assert not [pid for pid in scripts_alone.parents() if scripts_alone.command_of(pid) == b"python\0hangs.py\0"]


def test_a_quiet_job_and_its_teardown_are_left_alone(project, tmp_path_factory):
    project.write("works.py", WORKS)
    recipe = f"stall: 2s\nrun: python works.py {tmp_path_factory.mktemp('scratch')}/saved\nteardown: sleep 5\n"
    with started(project, recipe) as job:
        assert job.wait(120) == 0, log_of(project)
    assert set(log_of(project).splitlines()) == {"WARNING: retrying"}


@pytest.mark.parametrize(
    ("keys", "form"),
    [
        ("setup: sleep 600\nrun: echo started >>events", "sbatch"),
        ("launcher: none\nrun: trap 'exit 0' TERM; sleep 600 & wait", "torchrun"),
    ],
    ids=["in setup", "a shell that ends with 0"],
)
def test_what_is_not_python_is_ended_too(project, keys, form):
    with started(project, f"stall: 1s\n{keys}\n", "--format", form) as job:
        assert job.wait(120) == 125
    (cause,) = diagnose([project.folder / "log"], JobFacts("FAILED", exit_code=125))
    assert (cause.id, events(project)) == ("stalled", [])
    assert cause.cause.endswith("No Python stack was recorded.")


def test_a_job_whose_other_nodes_cannot_be_seen_goes_on(project):
    project.write("first/srun", "#!/bin/sh\necho no such option; exit 1\n", 0o755)
    recipe = "stall: 1s\nnodes: 2\nlauncher: none\nrun: sleep 5\n"
    variables = {"SLURM_JOB_NUM_NODES": "2", "PATH": f"{project.folder}/first:{os.environ['PATH']}"}
    project.write("first/scontrol", "#!/bin/sh\necho n1\n", 0o755)
    with started(project, recipe, SLURMD_NODENAME="n1", **variables) as job:
        assert job.wait(120) == 0
    assert "warning: `stall` cannot watch the job any more" in log_of(project)


def test_a_bare_script_says_that_it_is_not_watched(project):
    with started(project, f"stall: 20m\nrun: {sys.executable} -c pass\n", is_bare=True) as job:
        assert job.wait(60) == 0
    assert "stall is not watched" in log_of(project)


def test_without_stall_the_silence_is_only_counted(project):
    silence = project.folder / "run/silence"
    with started(project, "run: echo ready >>events; sleep 600\n", SLURM_JOB_ID="7") as job:
        await_events(project, "ready")
        until(lambda: silence.exists() and silence.read_text()[:1] not in ("", "0"), seconds=60)
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait(60) == 143
    assert not (project.folder / "run/stacks").exists()


def test_the_script_passes_shellcheck(project):
    assert shellcheck(project.render("stall: 20m\ntime: 2h\nrun: python a.py\nteardown: date\n")) == ""
