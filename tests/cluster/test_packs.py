"""Packs on the real test cluster, as an ordinary user."""

import itertools
from collections import Counter

import pytest

from tests.support import on_every_slurm, until


def states(login, run):
    return [job["state"] for job in login.status(run)["jobs"]]


def starts(login):
    path = login.folder / "ran"
    return Counter(map(int, path.read_text().split())) if path.exists() else Counter()


def test_a_thousand_points_run_once_under_a_limit_of_five_jobs_and_one_is_resumed_alone(login):
    recipe = """
        cluster: lab.yaml
        qos: short
        time: 1m
        sweep: {env.I: {range: 1000}}
        run: echo $I >>ran; [ $I != 777 ] || [ -e fixed ]
    """
    (finding,) = login.findings(recipe)
    assert finding["changes"] == {"pack": {"points": 200, "parallel": 4}}
    failed = login.complete(recipe, "--set", "pack={points: 200, parallel: 4}")
    assert starts(login) == Counter(range(1000))
    assert states(login, failed.run) == ["COMPLETED"] * 777 + ["FAILED"] + ["COMPLETED"] * 222

    login.write("fixed", "")
    resumed = login.hpcjobs("resume", failed.run, "--wait", "--json").ok().json
    assert starts(login) == Counter([*range(1000), 777])
    job_id = resumed["jobs"][777]["id"].partition(":")[0]
    assert login.sh(f"squeue -h -t all -j {job_id} -o '%C %l'") == "1 3:00"


@on_every_slurm
def test_points_side_by_side_never_share_a_gpu_and_one_runs_out_of_memory_alone(login):
    recipe = """
        cluster: lab.yaml
        account: physics
        gpus: a100
        cpus: 2
        sbatch: {mem-per-cpu: 75M}
        time: 2m
        sweep: {env.I: {range: 8}}
        pack: {points: 8, parallel: 4}
        run: |
          cd "$HPCJOBS_RUN_DIR"
          echo "$SLURM_JOB_ID $CUDA_VISIBLE_DEVICES $MASTER_PORT $(date +%s%N)" >seen
          until [ -e ../0/seen -a -e ../1/seen -a -e ../2/seen -a -e ../3/seen ]; do sleep 0.1; done
          sleep 0.3; date +%s%N >>seen
          [ $I != 1 ] || python3 -c 'import time; held = b"x" * (250 << 20); time.sleep(60)'
          [ $I != 2 ] || until [ -e ../1/exit_status ]; do sleep 0.1; done
    """
    ended = login.complete(recipe)
    assert states(login, ended.run) == ["COMPLETED", "OUT_OF_MEMORY", *["COMPLETED"] * 6]
    assert "memory" in ended.err.rpartition("cause:")[2]
    rows = login.hpcjobs("report", "--json").ok().json["jobs"]
    assert [row["usage"]["memory_asked_mb"] for row in rows] == [150] * 8
    jobs, gpus, ports, begins, ends = zip(
        *((ended.folder / f"{n}/seen").read_text().split() for n in range(8)), strict=True
    )
    assert (len(set(jobs)), set(gpus)) == (1, set("0123"))
    for a, b in itertools.combinations(range(8), 2):
        assert ends[a] < begins[b] or ends[b] < begins[a] or (gpus[a] != gpus[b] and ports[a] != ports[b])


@pytest.mark.parametrize("backend", ["submitit", "local"])
def test_a_step_waits_for_every_packed_point(login, backend):
    recipe = """
        time: 1m
        pack: {points: 2, parallel: 2}
        steps:
          many:
            sweep: {env.I: {range: 5}}
            run: echo $I >>ran; [ $I != 2 ] || [ -e fixed ]
          last: {after: many, run: echo 9 >>ran}
    """
    failed = login.complete(recipe, "--backend", backend)
    assert states(login, failed.run) == ["COMPLETED", "COMPLETED", "FAILED", "COMPLETED", "COMPLETED", "CANCELLED"]
    login.write("fixed", "")
    login.hpcjobs("resume", failed.run, "--wait").ok()
    assert starts(login) == Counter([0, 1, 2, 2, 3, 4, 9])


def test_points_of_several_tasks_get_steps_of_their_own_and_end_at_their_limit(login):
    recipe = """
        partition: gpu
        account: physics
        gpus: 2
        launcher: srun
        time: 2s
        sweep: {env.I: {range: 3}}
        pack: {parallel: 2}
        run: |
          echo "$RANK $WORLD_SIZE $CUDA_VISIBLE_DEVICES"
          if [ $I = 0 ]; then trap 'echo $RANK >>ran; exit' TERM; while :; do sleep 0.1; done; fi
          until grep -qs , "$HPCJOBS_RUN_DIR/../0/job.log"; do sleep 0.1; done
    """
    ended = login.complete(recipe)
    assert states(login, ended.run) == ["TIMEOUT", "COMPLETED", "COMPLETED"]
    logs = [[(ended.folder / f"{n}/ranks/{rank}.log").read_text().split() for rank in (0, 1)] for n in range(3)]
    assert [[log[:2] for log in ranks] for ranks in logs] == [[["0", "2"], ["1", "2"]]] * 3
    assert {logs[0][0][2], logs[1][0][2]} == {"0,1", "2,3"}
    assert starts(login) == Counter([0, 1])  # Each rank was told.


def test_an_srun_in_a_script_does_not_wait_for_a_slot(login):
    login.write("point.sh", "[ $I = 0 ] || until [ -e failed ]; do sleep 0.1; done; [ $I = 1 ] || srun true")
    recipe = """
        time: 5m
        sweep: {env.I: {range: 2}}
        pack: {parallel: 2}
        run: touch $I; until [ -e 0 -a -e 1 ]; do sleep 0.1; done; bash point.sh || ! touch failed
    """
    ended = login.complete(recipe)
    assert states(login, ended.run) == ["FAILED", "COMPLETED"]
    assert "Requested nodes are busy" in (ended.folder / "0/job.log").read_text()


def test_a_pack_that_dies_leaves_its_other_points_plainly_not_run(bare_login):
    login = bare_login
    recipe = "time: 5m\nsweep: {env.I: {range: 3}}\npack: 3\nrun: echo $I >>ran; [ $I = 0 ] || [ -e go ] || sleep 300"
    submitted = login.submit(recipe)
    run, pack = submitted["run"], submitted["jobs"][0]["id"].partition(":")[0]
    until(lambda: 1 in starts(login))
    assert states(login, run) == ["COMPLETED", "RUNNING", "PENDING"]
    login.sh(f"scancel {pack}; while squeue -h -t all | grep -q .; do sleep 0.2; done")
    jobs = login.status(run)["jobs"]
    assert [(job["state"], job["reason"]) for job in jobs[1:]] == [("CANCELLED", None), ("CANCELLED", "PackEndedFirst")]
    assert "never started" in login.hpcjobs("why", run).out
    login.write("go", "")
    login.hpcjobs("resume", run, "--wait").ok()
    assert starts(login) == Counter([0, 1, 1, 2])


def test_cancel_ends_a_point_a_pack_or_the_run(login):
    recipe = "time: 5m\nsweep: {env.I: {range: 6}}\npack: 3\nrun: echo $I >>ran; sleep 300"
    submitted = login.submit(recipe)
    run, ids = submitted["run"], [job["id"] for job in submitted["jobs"]]
    until(lambda: starts(login).keys() == {0, 3})
    login.hpcjobs("cancel", ids[0], ids[3].partition(":")[0]).ok()
    until(lambda: states(login, run) == ["CANCELLED", "RUNNING", "PENDING", *["CANCELLED"] * 3])
    login.hpcjobs("cancel", run).ok()
    until(lambda: not login.sh("squeue -h"))
    assert (states(login, run), starts(login)) == (["CANCELLED"] * 6, Counter([0, 1, 3]))


def test_a_point_that_stops_at_its_warning_goes_on_when_its_pack_is_requeued(login):
    recipe = """
        time: 20s
        requeue: {max: 1, warning: 19s}
        snapshot: false
        sweep: {env.I: {range: 3}}
        pack: 3
        run: |
          echo $I >>ran
          if [ $I = 0 ] || [ $I${SLURM_RESTART_COUNT-} = 11 ]; then exec touch "$HPCJOBS_DONE_FILE"; fi
          until [ -e "$HPCJOBS_STOP_FILE" ]; do sleep 0.1; done
    """
    ended = login.complete(recipe)
    jobs = login.status(ended.run)["jobs"]
    outcomes = [(job["state"], job["exit_code"], job["restarts"]) for job in jobs]
    assert outcomes == [("COMPLETED", 0, 0), ("COMPLETED", 0, 1), ("FAILED", 124, 1)]
    assert starts(login) == Counter([0, 1, 1, 2, 2])


def test_a_preempted_pack_repeats_nothing_that_it_had_finished(login):
    recipe = """
        partition: scavenge
        sbatch: {nodelist: cpu1}
        requeue: 0
        snapshot: false
        time: 5m
        sweep: {env.I: {range: 6}}
        pack: {parallel: 2}
        run: echo $I >>ran; [ $I -lt 2 ] || [ -e go ] || sleep 300; [ $I != 0 ]
    """
    run = login.submit(recipe)["run"]
    until(lambda: len(starts(login)) == 4)
    login.sh("sbatch -p cpu -w cpu1 --exclusive -o /dev/null --wrap 'touch go'")
    login.await_state(run, "FAILED", "COMPLETED", "CANCELLED")
    assert states(login, run) == ["FAILED", *["COMPLETED"] * 5]
    assert starts(login) == Counter([0, 1, 2, 2, 3, 3, 4, 5])


def test_a_rendered_pack_runs_under_a_bare_sbatch(login):
    recipe = "time: 1m\nsweep: {env.I: {range: 5}}\npack: {points: 3, parallel: 2}\nrun: echo $I | tee -a ran"
    login.write("job.sh", login.render(recipe))
    job_id = login.sh("sbatch --parsable job.sh; while squeue -h | grep -q .; do sleep 0.2; done")
    assert starts(login) == Counter(range(5))
    assert (login.folder / f"job-{job_id}/4/job.log").read_text() == "4\n"
