"""Jobs that hang, and a quiet one that does not."""

from tests.support import until

TRAIN = """
    import time
    import torch
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(8, 4), num_workers=1)):
        if step == 3 and torch.distributed.get_rank() == 1:
            time.sleep(3600)
        model(batch).sum().backward()
"""
# Only the second node writes, and to a place that the recipe does not name.
QUIET = "until [ -e enough ]; do [ $RANK = 0 ] || date >$(cat place); sleep 1; done"


def test_stall_ends_a_hung_job_and_leaves_a_quiet_one_alone(login, torch_venv):
    login.write("train.py", TRAIN)
    login.write("place", login.sh("mktemp"))
    common = "nodes: 2\ncpus: 2\nmemory: 4G\ntime: 10m\n"
    quiet = login.submit(f"{common}stall: 5s\nlauncher: srun\nrun: {QUIET}\n")["run"]
    recipe = f"{common}stall: 8s\nvenv: {torch_venv}\nlauncher: torchrun\nrun: python train.py\n"
    hung = login.complete(recipe + "node_teardown: echo $HPCJOBS_EXIT_STATUS >ended.$NODE_RANK\n")

    assert (hung.job["state"], hung.job["exit_code"]) == ("FAILED", 125), hung.log
    assert login.sh("cat ended.0 ended.1").split() == ["125", "125"]
    (cause,) = login.hpcjobs("why", hung.run, "--json").ok().json["causes"]
    assert cause["cause"].endswith("Rank 1 is at train.py:7, while rank 0 waits in a collective at train.py:8.")
    assert login.status(hung.run)["jobs"][0]["cause"] == "stalled: rank 1 at train.py:7"

    until(lambda: login.status(quiet)["jobs"][0]["seconds_since_output"] > 40)
    assert "last output" in login.hpcjobs("status").ok().out
    login.write("enough", "")
    assert login.await_state(quiet, "COMPLETED", "FAILED")["state"] == "COMPLETED"
    login.sh("rm $(cat place)")
