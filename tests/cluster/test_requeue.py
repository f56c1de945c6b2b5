"""Time limits, preemption and cancelling, on the real test cluster."""

import json
from pathlib import Path

import pytest

from tests.support import on_every_slurm, until

# It notes each start, finishes once `finish` exists, and otherwise stops when asked.
POLITE = """
    time: 10m
    requeue: %s
    snapshot: false
    teardown: echo teardown >>$HPCJOBS_RUN_DIR/events
    run: |
      echo start >>$HPCJOBS_RUN_DIR/events
      until [ -e $HPCJOBS_STOP_FILE ]; do
        if [ -e finish ]; then touch $HPCJOBS_DONE_FILE; exit 0; fi
        sleep 0.2
      done
"""

# The bundled trainer. In the starts that are to be interrupted, it sleeps rather than computes to last long enough.
PACED_TRAINER = """
import os, sys, time
from hpcjobs.workloads.cifar.__main__ import main
from hpcjobs.workloads.cifar.learner import Learner

def paced_step(learner, step=Learner.step):
    print("paced step", flush=True)
    time.sleep(1)
    return step(learner)

if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < int(os.environ.get("SLOW_STARTS", 2)):
    Learner.step = paced_step
sys.exit(main())
"""


def events(folder):
    path = Path(folder) / "events"
    return path.read_text().split() if path.exists() else []


def warn(login, job_id):
    login.sh(f"scancel -b -s USR2 {job_id}")


def preempt(login, node):
    return login.sh(f"sbatch --parsable -p cpu -w {node} --exclusive -o /dev/null --wrap true")


def test_cifar_outlives_a_time_limit_and_a_preemption_with_the_same_weights(login, torch_venv):
    recipe = f"""
        partition: scavenge
        nodes: 2
        time: 20m
        requeue: 1
        sbatch: {{nodelist: "cpu[1-2]"}}
        venv: {torch_venv}
        launcher: srun
        run: python paced.py --data synthetic --preset quick --max-steps 60 --batch-size 8
    """
    login.write("paced.py", PACED_TRAINER)
    submitted = login.submit(recipe)
    folder, job = Path(submitted["dir"]), submitted["jobs"][0]

    def await_training(start):
        latest = lambda: Path(job["log"]).read_text().partition(f"hpcjobs: start {start} ")[2]  # noqa: E731
        until(lambda: Path(job["log"]).exists() and "paced step" in latest(), seconds=300)

    await_training(1)
    warn(login, job["id"])
    await_training(2)
    preempt(login, "cpu1")
    login.hpcjobs("logs", "-f", submitted["run"]).ok()
    (ended,) = login.status(submitted["run"])["jobs"]
    log = Path(job["log"]).read_text()
    assert (ended["state"], log.count("hpcjobs: start ")) == ("COMPLETED", 3), log
    assert (folder / "requeues").read_text() == "1\n"

    uninterrupted = login.complete(recipe, "--set", "env.SLOW_STARTS=0").ok()
    resumed, straight = (json.loads((each / "metrics.json").read_text()) for each in (folder, uninterrupted.folder))
    assert (resumed["resumes"], resumed["world_size"], straight["resumes"]) == (2, 2, 0)
    assert resumed["weights_sha256"] == straight["weights_sha256"]


@on_every_slurm
@pytest.mark.parametrize("backend", ["sbatch", "submitit"])
def test_requeues_run_out_and_resume_goes_on(login, backend):
    submitted = login.submit(POLITE % 1, "--backend", backend)
    run, folder, job_id = submitted["run"], submitted["dir"], submitted["jobs"][0]["id"]
    for starts in (1, 2):
        until(lambda starts=starts: events(folder).count("start") == starts)
        warn(login, job_id)
    (job,) = login.await_state(run, "FAILED")["jobs"]
    assert (job["exit_code"], job["restarts"]) == (124, 1)
    assert events(folder) == ["start", "teardown"] * 2
    assert "resume" in login.hpcjobs("why", run, "--json").json["causes"][0]["fix"]
    login.write("finish", "")
    login.hpcjobs("resume", run, "--wait").ok()


def test_the_real_warning_arrives_before_the_limit(login):
    submitted = login.submit(POLITE % "{max: 0, warning: 55s}", "--set", "time=1m")
    assert login.await_state(submitted["run"], "FAILED", "TIMEOUT")["jobs"][0]["exit_code"] == 124


@on_every_slurm
def test_a_program_that_never_looks_at_the_stop_file_is_requeued_in_time(login):
    recipe = (
        'nodes: 2\nlauncher: node\ntime: 10m\nrequeue: {warning: 4s}\nrun: \'[ -n "$SLURM_RESTART_COUNT" ] || sleep '
        "600'\n"
    )
    submitted = login.submit(recipe)
    until(lambda: "RUNNING" in login.sh("squeue -hs -o %i,%N | grep -v batch >/dev/null && echo RUNNING || true"))
    warn(login, submitted["jobs"][0]["id"])
    assert login.await_state(submitted["run"], "COMPLETED", "FAILED")["jobs"][0]["restarts"] == 1
    assert login.status(submitted["run"])["state"] == "COMPLETED"


@pytest.mark.parametrize(("launcher", "prefix"), [("torchrun", ""), ("srun", "cd . && "), ("none", "")])
def test_the_named_signal_reaches_each_process(login, torch_venv, launcher, prefix):
    login.write("wait.py", """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        note = lambda word: print(word, file=open(os.environ["HPCJOBS_RUN_DIR"] + "/events", "a"), flush=True)
        note("start")
        signal.sigwait([signal.SIGUSR1])
        note("signalled")
        open(os.environ["HPCJOBS_DONE_FILE"], "w")
    """)  # fmt: skip
    count = 1 if launcher == "none" else 2
    recipe = (
        f"processes: {count}\nlauncher: {launcher}\nvenv: {torch_venv}\nrequeue: {{signal: SIGUSR1}}\nrun: "
        f"{prefix}python wait.py\n"
    )
    submitted = login.submit(recipe)
    until(lambda: events(submitted["dir"]) == ["start"] * count)
    warn(login, submitted["jobs"][0]["id"])
    (job,) = login.await_state(submitted["run"], "COMPLETED", "FAILED")["jobs"]
    assert (job["state"], job["restarts"], events(submitted["dir"])[count:]) == ("COMPLETED", 0, ["signalled"] * count)


@on_every_slurm
def test_a_preempted_program_that_knows_nothing_of_hpcjobs_runs_again_just_once(login):
    recipe = "partition: scavenge\nrequeue: 0\nsbatch: {nodelist: cpu1}\n"
    submitted = login.submit(
        recipe + "run: 'echo start >>$HPCJOBS_RUN_DIR/events; [ $SLURM_RESTART_COUNT ] || sleep 600'\n"
    )
    until(lambda: events(submitted["dir"]))
    preempt(login, "cpu1")
    (job,) = login.await_state(submitted["run"], "COMPLETED", "FAILED")["jobs"]
    assert (job["state"], events(submitted["dir"])) == ("COMPLETED", ["start"] * 2)
    assert job["restarts"] == 1 + ("had already ended" in Path(job["log"]).read_text())


def test_max_holds_after_a_preemption(login):
    """Slurm 24.11 then starts the job once more by itself."""
    submitted = login.submit(POLITE % 0, "--set", "partition=scavenge", "--set", "sbatch.nodelist=cpu1")
    until(lambda: events(submitted["dir"]))
    preempt(login, "cpu1")
    until(lambda: events(submitted["dir"]).count("start") == 2)
    warn(login, submitted["jobs"][0]["id"])
    (job,) = login.await_state(submitted["run"], "FAILED")["jobs"]
    assert (job["exit_code"], events(submitted["dir"]).count("start")) == (124, 2)


def test_a_failure_is_not_requeued(login):
    ended = login.complete("time: 10m\nrequeue: 3\nrun: exit 5\n")
    assert (ended.job["state"], ended.job["exit_code"], ended.job["restarts"]) == ("FAILED", 5, 0)


@on_every_slurm
@pytest.mark.parametrize("way", ["hpcjobs", "scancel"])
def test_a_job_that_is_cancelled_while_it_stops_stays_cancelled(login, way):
    submitted = login.submit(POLITE % 5 + "      echo saving >>$HPCJOBS_RUN_DIR/events; sleep 60\n")
    run, job_id = submitted["run"], submitted["jobs"][0]["id"]
    until(lambda: events(submitted["dir"]))
    warn(login, job_id)
    until(lambda: "saving" in events(submitted["dir"]))
    login.hpcjobs("cancel", run).ok() if way == "hpcjobs" else login.sh(f"scancel {job_id}")
    until(lambda: not login.sh("squeue -h"))
    assert (login.status(run)["state"], events(submitted["dir"])) == ("CANCELLED", ["start", "saving", "teardown"])


def test_a_job_that_is_revived_after_cancel_ends_itself(login):
    submitted = login.submit(POLITE % 5)
    until(lambda: events(submitted["dir"]))
    login.hpcjobs("cancel", submitted["run"]).ok()
    until(lambda: not login.sh("squeue -h"))
    login.sh(f"scontrol requeue {submitted['jobs'][0]['id']}")
    until(lambda: not login.sh("squeue -h"))
    assert (login.status(submitted["run"])["state"], events(submitted["dir"]).count("start")) == ("CANCELLED", 1)


@pytest.mark.parametrize("backend", ["sbatch", "submitit"])
def test_one_array_tasks_requeue_leaves_the_others_alone(login, backend):
    submitted = login.submit(POLITE % 2, "--set", "sbatch.array=0-2", "--backend", backend)
    folders = [Path(submitted["dir"]) / str(task) for task in range(3)]
    until(lambda: all(map(events, folders)))
    warn(login, submitted["jobs"][2]["id"])  # The last task's own job id is that of the whole array.
    until(lambda: events(folders[2]).count("start") == 2)
    login.hpcjobs("cancel", submitted["jobs"][0]["id"]).ok()
    until(lambda: "teardown" in events(folders[0]))
    login.write("finish", "")
    jobs = login.await_state(submitted["run"], "CANCELLED")["jobs"]
    assert [(job["state"], job["restarts"]) for job in jobs] == [("CANCELLED", 0), ("COMPLETED", 0), ("COMPLETED", 1)]


def test_with_exit_0_a_program_is_requeued_only_while_it_ends_with_another_status(login):
    run = "echo start >>$HPCJOBS_RUN_DIR/events; until [ -e $HPCJOBS_STOP_FILE ]; do sleep 0.2; done;"
    run += ' [ "$SLURM_RESTART_COUNT" ]'
    submitted = login.submit(f"time: 10m\nrequeue: {{finished: exit-0}}\nrun: '{run}'\n")
    for starts in (1, 2):
        until(lambda starts=starts: len(events(submitted["dir"])) == starts)
        warn(login, submitted["jobs"][0]["id"])
    (job,) = login.await_state(submitted["run"], "COMPLETED", "FAILED")["jobs"]
    assert (job["state"], job["restarts"]) == ("COMPLETED", 1)
