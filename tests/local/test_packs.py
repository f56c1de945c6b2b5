"""A pack's points on the local backend, and in a script that runs alone."""

import os
import subprocess
from pathlib import Path

from tests.support import until


def states(project, run):
    return [(job["state"], job["exit_code"]) for job in project.status(run)["jobs"]]


def is_alive(pid_file):
    try:
        return ") Z" not in Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except FileNotFoundError:
        return False


def test_a_free_slot_takes_the_next_point_with_its_own_gpus_and_port(project):
    recipe = """
        gpus: 2
        launcher: node
        time: 1m
        sweep: {env.I: {range: 6}}
        pack: {parallel: 2}
        setup: echo "setup $I"; cd "$HPCJOBS_RUN_DIR"; test -z "${LEAK-}"; export LEAK=1
        teardown: echo "teardown $HPCJOBS_EXIT_STATUS"
        run: |
          echo "$HPCJOBS_SLOT $CUDA_VISIBLE_DEVICES $((MASTER_PORT % 2))" >seen
          [ $I != 0 ] || until [ -e ../5/seen ]; do sleep 0.1; done
    """
    folder = project.complete(recipe, env={"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,GPU-c,GPU-d"}).ok().folder
    first, *others = [(folder / f"{point}/seen").read_text() for point in range(6)]
    assert len(set(others)) == 1
    assert {first, others[0]} == {"0 GPU-a,GPU-b 0\n", "1 GPU-c,GPU-d 1\n"}
    assert (folder / "3/job.log").read_text() == "setup 3\nteardown 0\n"


def test_a_report_has_what_each_point_asked_for_and_used(project):
    recipe = """
        cpus: 1
        memory: 1G
        sweep: {env.SPIN: [0, 1]}
        pack: {parallel: 2}
        run: python3 point.py
    """
    program = """
        import os, pathlib, time
        spin, notes = int(os.environ["SPIN"]), pathlib.Path(os.environ["HPCJOBS_RUN_DIR"], "hpcjobs-usage")
        held = b"x" * (spin * 200 << 20)
        while time.process_time() < spin:
            pass
        enough = notes.read_text().count("memory") + 2  # The next sample may have begun already.
        while notes.read_text().count("memory") < enough:
            time.sleep(0.1)
    """
    project.write("point.py", program)
    project.complete(recipe).ok()
    rows = project.hpcjobs("report", "--json").ok().json["jobs"]
    assert [row["usage"]["memory_asked_mb"] for row in rows] == [1024, 1024]
    idle, busy = (row["usage"]["cpu_percent"] / 100 * row["seconds"] for row in rows)
    assert idle < 0.8 < busy
    small, large = (row["usage"]["memory_mb"] for row in rows)
    assert 0 < small < 200 < large < 400


def test_a_point_may_empty_its_folder_and_the_temporary_one(project):
    recipe = """
        sweep: {env.I: {range: 3}}
        pack: 3
        run: rm -rf "${TMPDIR:?}"/* "${HPCJOBS_RUN_DIR:?}"; [ $I != 1 ]
    """
    (project.folder / "temporary").mkdir()
    ended = project.complete(recipe, env={"TMPDIR": project.folder / "temporary"})
    assert states(project, ended.run) == [("COMPLETED", 0), ("FAILED", 1), ("COMPLETED", 0)]


def test_a_point_keeps_the_users_variables_and_a_damaged_record_is_reported(project):
    recipe = "sweep: {env.I: [1, 2]}\npack: 2\nrun: echo $folder $status"
    ended = project.complete(recipe, env={"folder": "mine", "status": "too"}).ok()
    assert ended.log == "mine too\n"
    record = ended.folder / "hpcjobs.json"
    record.write_text(record.read_text().replace('"parallel": 1', '"parallel": "1"'))
    assert "[damaged-run]" in project.hpcjobs("status", ended.run).err


def test_a_pack_that_needs_more_gpus_than_the_machine_has_is_refused(project):
    project.write("job.yaml", "gpus: 1\nrun: ls\nsweep: {env.I: {range: 4}}\npack: {parallel: 4}")
    refused = project.hpcjobs("submit", "job.yaml", "--backend", "local", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert (refused.status, "--set pack.parallel=2" in refused.err) == (1, True)


def test_each_point_ends_by_itself_and_leaves_no_process(project):
    project.write(
        "point.sh",
        """
        cd "$HPCJOBS_RUN_DIR"
        case $I in
          0) trap '' TERM; echo $$ >pid; while :; do sleep 0.2; done ;;
          1) trap 'sleep 0.2; echo saved; exit' TERM; echo $$ >pid; while :; do sleep 0.2; done ;;
          2) setsid sh -c 'echo $$ >pid; exec sleep 600' & until [ -s pid ]; do sleep 0.1; done ;;
          3) exit 7 ;;
          4) kill -KILL $$ ;;
        esac
        """,
    )
    ended = project.complete("time: 3s\nrun: bash point.sh\nsweep: {env.I: {range: 6}}\npack: {parallel: 3}")
    late, done = ("TIMEOUT", 143), ("COMPLETED", 0)
    assert states(project, ended.run) == [late, late, done, ("FAILED", 7), ("FAILED", 137), done]
    assert "saved" in (ended.folder / "1/job.log").read_text()
    assert not any(is_alive(ended.folder / f"{point}/pid") for point in range(3))
    assert "time limit" in project.hpcjobs("why", project.status(ended.run)["jobs"][0]["id"]).out


def test_a_cancelled_point_ends_alone_and_is_not_taken_back_once_it_is_resumed(project):
    recipe = """
        sweep: {env.I: {range: 4}}
        pack: 4
        run: echo $I >>ran; [ $I -gt 1 ] || until [ -e go ]; do sleep 0.1; done
    """
    run = project.submit(recipe, "--backend", "local")["run"]
    jobs = project.await_state(run, "RUNNING")["jobs"]
    assert [(job["state"], job["reason"]) for job in jobs[:2]] == [("RUNNING", None), ("PENDING", "WaitingInPack")]
    project.hpcjobs("cancel", jobs[0]["id"], jobs[2]["id"]).ok()
    project.hpcjobs("resume", jobs[2]["id"]).ok()
    until(lambda: states(project, run)[2] == ("COMPLETED", 0))
    project.write("go", "")
    project.await_state(run, "CANCELLED")
    assert states(project, run) == [("CANCELLED", 143), *[("COMPLETED", 0)] * 3]
    assert sorted((project.folder / "ran").read_text().split()) == ["0", "1", "2", "3"]


def test_a_script_that_is_started_again_runs_only_what_is_unfinished(project):
    recipe = """
        time: 1m
        launcher: none
        sweep: {env.I: {range: 7}}
        pack: 4
        run: echo "$I:${SLURM_RESTART_COUNT-}" >>ran; [ $I != 0 ]; [ $I != 2 ] || [ -e go ] || sleep 600
    """
    project.write("job.sh", project.render(recipe))
    project.write("bin/srun", '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done; exec "$@"', 0o755)
    project.write("bin/squeue", "#!/bin/sh\n", 0o755)
    ran, path = project.folder / "ran", f"{project.folder}/bin:{os.environ['PATH']}"
    variables = {"PATH": path, "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}
    with subprocess.Popen(project.command("bash", "job.sh", env=variables)) as pack:
        until(lambda: ran.exists() and "2:" in ran.read_text())
        pack.terminate()
    project.write("go", "")
    again = project.run("bash", "job.sh", env={**variables, "SLURM_RESTART_COUNT": "5"})
    assert (pack.returncode, again.status, ran.read_text().split()) == (1, 1, ["0:", "1:", "2:", "2:1", "3:"])
    assert (project.folder / "job-7/3/pack.1").read_text() == "RUNNING 5\nCOMPLETED 0\n"
