"""`retry` on the real test cluster. Slurm holds a requeued job back for 10 s, so each test runs its jobs at once."""

from pathlib import Path

from tests.support import on_every_slurm, until

PROGRAM = """
    import os, sys, time
    kind, is_first = sys.argv[1], "SLURM_RESTART_COUNT" not in os.environ
    with open("starts", "a") as starts:
        print(kind, os.environ["SLURMD_NODENAME"], file=starts)
    if kind.startswith("memory"):
        data = b"x" * (150 << 20)
        time.sleep(30 if is_first else 2.5)
    elif kind == "node" and is_first:
        time.sleep(600)
    elif kind.startswith("gpu") and is_first:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    elif kind == "disk" and is_first:
        print(OSError.__name__ + ":", OSError(116, "Stale file handle"))
        sys.exit(143)  # As srun does, when it has ended torchrun on the other nodes.
    elif kind in ("bug", "disk"):
        raise KeyError(kind)
"""
STEPS = """
    time: 5m
    memory: 100M
    retry: 2
    snapshot: false
    run: python3 program.py $KIND
    steps:
      points: {sweep: {env.KIND: [memory, fine]}}
      shell: {launcher: none, sweep: {env.KIND: [memory-in-shell]}}
      node: {partition: legacy, sweep: {env.KIND: [node]}}
      gpu: {env: {KIND: gpu}, requeue: {finished: exit-0}}
      packed: {pack: {points: 3, parallel: 2}, sweep: {env.KIND: [memory-packed, gpu-packed, fine-packed]}}
      last: {after: [points, packed, shell, node, gpu], env: {KIND: last}}
"""


def starts(login):
    path, nodes = login.folder / "starts", {}
    for kind, node in map(str.split, path.read_text().splitlines() if path.exists() else ()):
        nodes.setdefault(kind, []).append(node)
    return nodes


@on_every_slurm
def test_faults_are_cured_with_no_further_command_and_a_bug_runs_once(login):
    login.write("program.py", PROGRAM)
    cured = login.submit(STEPS)
    broken = login.submit("retry: 2\nsweep: {env.KIND: [bug, disk]}\nrun: python3 program.py $KIND\n")
    (failing,) = until(lambda: starts(login).get("node"))
    login.root.sh(f"scontrol update node={failing} state=down reason=test")
    until(lambda: not login.sh("squeue -h"))

    nodes = starts(login)
    counts = {"memory": 2, "fine": 1, "memory-in-shell": 2, "node": 2, "gpu": 2, "last": 1, "bug": 1, "disk": 2}
    counts |= {"memory-packed": 2, "gpu-packed": 2, "fine-packed": 1}
    assert {kind: len(each) for kind, each in nodes.items()} == counts
    assert len(set(nodes["node"])) == len(set(nodes["gpu"])) == 2
    assert (login.folder / "starts").read_text().splitlines()[-1].startswith("last")
    status = login.status(cured["run"])
    assert (status["state"], [job["retries"] for job in status["jobs"]]) == ("COMPLETED", [1, 0, 1, 1, 1, 1, 1, 0, 0])
    told = login.hpcjobs("why", cured["run"]).ok().out
    assert "retry 1 of 2, with 1G of memory: The job used more host memory" in told
    assert f"retry 1 of 2, without {failing}: A node" in told
    assert f"retry 1 of 2, without {nodes['gpu'][0]}: A GPU" in told
    # The second attempt's log still holds the first one's passing fault.
    bug, disk = login.status(broken["run"])["jobs"]
    assert bug["retry_notes"] == disk["retry_notes"][1:] == ["not retried: `retry` has no cure for this cause"]
    assert all(error in Path(disk["log"]).read_text() for error in ("Stale file handle", "KeyError"))


def test_a_run_that_waits_for_its_retry_is_not_over_and_cancel_ends_it(login, wrapped):
    login.write("program.py", PROGRAM)
    submitted = login.submit("retry: 1\nrun: python3 program.py disk\n", "--backend", "submitit")
    run, job_id = submitted["run"], submitted["jobs"][0]["id"]
    until(lambda: login.run("bash", "-ec", f"test -e starts; squeue -hj {job_id} -t PD | grep -q .").status == 0)
    login.sh(f"scontrol update job={job_id} starttime=now+1hour")
    assert "retry 1 of 1, as it was: The shared file system failed" in login.hpcjobs("status", run).ok().out
    assert "still PENDING" in login.hpcjobs("clean", run, "--yes").err
    # Its exit status is there, and proves nothing.
    blind = wrapped(squeue="true", sacct="true")
    assert "may still be going" in login.hpcjobs("resume", run, env=blind).err
    login.hpcjobs("cancel", run).ok()
    assert (login.await_state(run, "CANCELLED")["jobs"][0]["retries"], len(starts(login)["disk"])) == (1, 1)
    assert not login.sh("squeue -h")
