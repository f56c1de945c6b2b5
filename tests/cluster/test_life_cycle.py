"""States, lost replies and diagnoses, with accounting on and off."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import pytest

from hpcjobs.lifecycle.follow import query_pauses
from tests.support import HPCJOBS, on_every_slurm, until

LATER = "sbatch: {begin: now+1hour}\nrun: 'true'\n"


def controller(login, signal):
    login.root.sh(f'kill -{signal} "$(cat "$LAB/slurmctld.pid")"')


def end_its_time(login, job_id):
    """The controller refuses a `now` that has passed by the time it arrives."""
    until(lambda: login.root.run("scontrol", "update", f"job={job_id}", "EndTime=now").status == 0)


def running(login, recipe):
    submitted = login.submit(recipe + "\nrun: echo up; sleep 600\n")
    log = Path(submitted["jobs"][0]["log"])
    until(lambda: log.exists() and "up" in log.read_text())
    return submitted["run"], submitted["jobs"][0]["id"]


def first_cause(login, run):
    cause = login.hpcjobs("why", run, "--json").ok().json["causes"][0]
    return f"{cause['cause']} {cause['evidence']}".lower()


@on_every_slurm
def test_states_stay_right_after_slurm_has_forgotten_the_jobs(bare_login):
    login = bare_login
    runs = {"COMPLETED": login.submit("run: 'true'\n")["run"], "FAILED": login.submit("run: exit 3\n")["run"]}
    runs["TIMEOUT"], timed_out = running(login, "")
    runs["CANCELLED"], cancelled = running(login, "")
    never_started = login.submit(LATER)
    runs["UNKNOWN"] = never_started["run"]
    end_its_time(login, timed_out)
    login.sh(f"scancel {cancelled} {never_started['jobs'][0]['id']}")
    until(lambda: not login.sh("squeue -h -t all"), seconds=200)
    states = {run["state"]: run["run"] for run in login.hpcjobs("status", "--json").ok().json["runs"]}
    assert states == runs
    assert login.status(runs["FAILED"])["jobs"][0]["exit_code"] == 3
    assert "time limit" in first_cause(login, runs["TIMEOUT"])


def test_a_forgotten_job_does_not_take_its_state_from_an_earlier_attempts_error_log(bare_login):
    login = bare_login
    late = "echo '*** JOB 1 ON cpu1 CANCELLED AT 2026-01-10T15:27:25 DUE TO TIME LIMIT ***' >&2; exit 1"
    login.write("work.sh", late)
    run = login.complete("sbatch: {error: errors.log}\nrun: bash work.sh\n").run
    login.write("work.sh", "exit 3")
    (job,) = login.hpcjobs("resume", run, "--json").ok().json["jobs"]
    until(lambda: job["id"] not in login.sh("squeue -h -t all -o %i").split(), seconds=200)
    assert login.status(run)["state"] == "FAILED"


@on_every_slurm
def test_accounting_answers_for_a_job_that_the_controller_forgot(login):
    submitted = login.submit(LATER)
    job_id = submitted["jobs"][0]["id"]
    login.sh(f"scancel {job_id}")
    # The end of a short job may be recorded some seconds before the rest.
    until(lambda: re.match("CANCELLED.*sbatch", login.sh(f"sacct -nPX -j {job_id} -o State,SubmitLine")))
    login.write("bin/squeue", "#!/bin/sh\n", 0o755)
    result = login.hpcjobs("status", job_id, "--json", env={"PATH": f"{login.folder}/bin:/usr/bin"})
    assert result.json["runs"][0]["state"] == "CANCELLED"


@on_every_slurm
def test_when_the_controller_is_down_status_says_so_and_guesses_nothing(bare_login):
    login = bare_login
    finished = login.complete("run: 'true'\n").ok().run
    active, _ = running(login, "")
    controller(login, "STOP")
    result = login.hpcjobs("status", "--json").ok()
    assert {run["run"]: run["state"] for run in result.json["runs"]} == {finished: "COMPLETED", active: "UNKNOWN"}
    assert "controller cannot be asked" in result.err
    assert "[still-active]" in login.hpcjobs("resume", active).err


def test_one_query_serves_all_runs_and_waiting_backs_off(login):
    login.write("bin/squeue", f'#!/bin/sh\necho >>{login.folder}/calls\nexec {shutil.which("squeue")} "$@"\n', 0o755)
    spied = {"PATH": f"{login.folder}/bin:/usr/bin:/bin"}
    for _ in range(5):
        login.submit(LATER)
    assert [run["state"] for run in login.hpcjobs("status", "--json", env=spied).json["runs"]] == ["PENDING"] * 5
    assert (login.folder / "calls").read_text() == "\n"
    assert list(islice(query_pauses(), 8)) == [0.5, 1, 2, 4, 8, 16, 30, 30]


@on_every_slurm
@pytest.mark.parametrize("backend", ["sbatch", "submitit"])
def test_a_lost_reply_ends_in_exactly_one_job(bare_login, backend):
    login = bare_login
    login.write("job.yaml", LATER)
    controller(login, "STOP")
    command = login.command(*HPCJOBS, "submit", "job.yaml", "--json", "--backend", backend)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as submit:
        assert any("Socket timed out" in line for line in submit.stderr)
        controller(login, "CONT")
        submitted = json.loads(submit.stdout.read())
    assert login.sh("squeue -h -o %i") == submitted["jobs"][0]["id"]
    assert login.status(submitted["run"])["state"] == "PENDING"


@on_every_slurm
@pytest.mark.parametrize("backend", ["sbatch", "submitit"])
def test_a_job_whose_submitter_was_killed_is_found_and_runs(any_login, backend):
    login = any_login
    login.write("bin/sbatch", f'#!/bin/sh\n{shutil.which("sbatch")} "$@"\nkill -KILL $PPID\n', 0o755)
    login.write("job.yaml", "run: echo ran >>out\n")
    killed = login.hpcjobs(
        "submit", "job.yaml", "--backend", backend, env={"PATH": f"{login.folder}/bin:/usr/bin:/bin"}
    )
    assert (killed.status != 0, killed.out) == (True, "")
    (job,) = login.await_state("job", "COMPLETED", "FAILED")["jobs"]
    assert (job["state"], job["id"].isdecimal()) == ("COMPLETED", True)
    assert (login.folder / "out").read_text() == "ran\n"


def test_a_submission_that_never_reached_slurm_can_be_resumed(login):
    login.write("bin/sbatch", "#!/bin/sh\nkill -KILL $PPID\n", 0o755)
    login.write("job.yaml", "run: echo ran >>out\n")
    login.hpcjobs("submit", "job.yaml", env={"PATH": f"{login.folder}/bin:/usr/bin:/bin"})
    assert "[still-active]" in login.hpcjobs("resume", "job").err
    until(lambda: login.status("job")["jobs"][0]["reason"] == "Slurm has no job for this submission")
    login.hpcjobs("resume", "job", "--wait").ok()
    assert (login.folder / "out").read_text() == "ran\n"


def test_twenty_concurrent_submits_give_twenty_runs_and_concurrent_resumes_one_job(login):
    login.write("job.yaml", LATER)
    with ThreadPoolExecutor(20) as pool:
        submitted = list(pool.map(lambda _: login.hpcjobs("submit", "job.yaml", "--json").ok().json, range(20)))
        runs = login.hpcjobs("status", "--json").json["runs"]
        assert len({run["run"] for run in runs}) == 20
        assert sorted(run["jobs"][0]["id"] for run in runs) == sorted(login.sh("squeue -h -o %i").split())
        login.sh("scancel --me")
        statuses = list(pool.map(lambda _: login.hpcjobs("resume", submitted[0]["run"]).status, range(6)))
    assert (statuses.count(0), len(login.sh("squeue -h -o %i").split())) == (1, 1)


@on_every_slurm
def test_why_explains_a_waiting_job_and_finds_nothing_in_a_healthy_one(login):
    assert "begin" in first_cause(login, login.submit(LATER)["run"])
    assert login.hpcjobs("why", login.complete("run: echo fine\n").run, "--json").json == {"causes": []}


@on_every_slurm
def test_why_names_a_timeout(any_login):
    run, job_id = running(any_login, "")
    end_its_time(any_login, job_id)
    any_login.await_state(run, "TIMEOUT")
    assert "time limit" in first_cause(any_login, run)


@on_every_slurm
def test_why_names_an_out_of_memory_kill(any_login):
    ended = any_login.complete(
        f"memory: 50M\nrun: {sys.executable} -c 'import time; x = b\"x\" * 2**29; time.sleep(99)'\n"
    )
    assert ended.status == 1
    assert "memory" in ended.err.partition("cause: ")[2].splitlines()[0]


@on_every_slurm
def test_why_names_a_node_failure(any_login):
    run, _ = running(any_login, "sbatch: {no-requeue: true, nodelist: cpu2}")
    any_login.root.sh("scontrol update node=cpu2 state=down reason=test")
    any_login.await_state(run, "NODE_FAIL")
    assert "node" in first_cause(any_login, run)


def test_why_names_a_failed_module_load(any_login):
    ended = any_login.complete("modules: [absent/1.0]\nrun: python -c 'import absent'\n", "--no-check")
    assert "absent/1.0" in first_cause(any_login, ended.run)


def test_why_names_the_first_rank_to_crash(any_login, torch_venv):
    any_login.write("crash.py", """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            raise ValueError("bad batch")
        dist.all_reduce(torch.ones(1))
    """)  # fmt: skip
    ended = any_login.complete(f"nodes: 2\nlauncher: torchrun\nvenv: {torch_venv}\nrun: crash.py\n")
    assert "valueerror: bad batch" in first_cause(any_login, ended.run)
    assert "bad batch" in any_login.hpcjobs("logs", "--rank", "1").out
    assert "bad batch" not in any_login.hpcjobs("logs", "--rank", "0").out
