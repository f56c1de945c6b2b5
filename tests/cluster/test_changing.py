"""`resume` with a change, against a real Slurm. tests/local/test_changing.py has what needs none."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster.test_life_cycle import end_its_time
from tests.support import until

POINTS = f"""
memory: 50M
time: 2m
sweep: {{env.KIND: [fine, large, long]}}
run: |
  echo "$KIND $SLURM_MEM_PER_NODE $(squeue -hj ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID -o %l)"
  test $SLURM_MEM_PER_NODE = 50 || exit 0
  case $KIND in
    large) {sys.executable} -c 'import time; x = b"x" * 2**28; time.sleep(99)' ;;
    long) sleep 600 ;;
  esac
"""


def test_fix_cures_points_that_failed_for_different_causes(bare_login):
    login = bare_login
    submitted = login.submit(POINTS)
    run, long = submitted["run"], submitted["jobs"][2]
    until(lambda: Path(long["log"]).exists() and Path(long["log"]).read_text())
    end_its_time(login, long["id"])
    login.hpcjobs("logs", "-f", run).ok()
    advised = {each["key"]: each["value"] for each in login.hpcjobs("report", run, "--json").ok().json["suggestions"]}

    login.hpcjobs("resume", run, "--fix", "--wait").ok()
    assert login.hpcjobs("logs", run, "--attempt", "2").ok().out == "large 1024 4:00\nlong 1024 4:00\n"
    status = login.status(run)
    assert status["set"] == {"memory": "1G", "time": "4m"}
    assert advised["time"] == "4m"
    assert [each["set"] for each in status["attempts"]] == [{}, status["set"]]
    assert [job["usage"]["memory_asked_mb"] for job in login.hpcjobs("report", run, "--json").json["jobs"]] == [
        50,
        1024,
        1024,
    ]


def test_a_refusal_changes_nothing_and_rivals_queue_one_job(login):
    login.write("train.sh", "echo old; false\n")
    ended = login.complete("exact: true\nsnapshot: true\ntime: 5m\nrun: bash train.sh\n")
    login.write("train.sh", 'echo "new $N"\n')
    before = login.sh(f"cd {ended.folder} && find . -type f -exec cksum {{}} + | sort")
    refused = login.hpcjobs("resume", ended.run, "--code", "current", "--set", "sbatch.reservation=none-such")
    assert (refused.status, "[slurm-refused]" in refused.err) == (1, True)
    assert login.sh(f"cd {ended.folder} && find . -type f -exec cksum {{}} + | sort") == before

    def resume(number):
        return login.hpcjobs("resume", ended.run, "--code", "current", "--set", f"env.N={number}").status

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(resume, range(3)))
    status = login.await_state(ended.run, "COMPLETED")
    assert statuses[int(status["set"]["env.N"])] == 0
    assert re.findall("old|new.*", login.hpcjobs("logs", ended.run).out) == ["old", f"new {status['set']['env.N']}"]
    assert [path.name[0] for path in (ended.folder / "attempts").iterdir()] == ["2"]


def test_each_attempt_of_a_point_has_the_log_of_its_own_job_id(login):
    recipe = "sweep: {env.N: [1, 2]}\nenv: {MOST: 1}\nsbatch: {output: '%j.out'}\nrun: echo $N/$MOST; test $N -le $MOST"
    run = login.complete(recipe).run
    resumed = login.hpcjobs("resume", run, "--set", "env.MOST=2", "--wait").ok()
    assert (resumed.out, "/%j.out\n" in resumed.err) == ("2/2\n", True)
    assert re.findall(r"^\d/\d$", login.hpcjobs("logs", run, "--attempt", "1").ok().out, re.M) == ["1/1", "2/1"]
