import re
from pathlib import Path

from tests.support import on_every_slurm, until

RECIPE = """
    partition: gpu
    account: physics
    nodes: 2
    gpus: 1
    memory: 1G
    launcher: node
    setup: export MARK=set
    node_teardown: |
      echo "node $NODE_RANK $SLURMD_NODENAME $MARK $HPCJOBS_EXIT_STATUS" >>events
      false
      echo never >>events
    teardown: echo last >>events
"""


def events(login):
    path = login.folder / "events"
    return path.read_text().splitlines() if path.exists() else []


@on_every_slurm
def test_it_runs_on_every_node_after_a_failure_and_before_teardown(login):
    ended = login.complete(RECIPE + "    run: exit 3\n")
    *nodes, last = events(login)
    assert (sorted(nodes), last) == (["node 0 ampere1 set 3", "node 1 ampere2 set 3"], "last"), ended.log
    assert (ended.job["exit_code"], len(re.findall("node_teardown ended with status 1", ended.log))) == (3, 2)


@on_every_slurm
def test_in_a_cancelled_job_it_runs_once_the_program_has_saved(login):
    # SIGTERM may come twice, and the first rank to exit may end the other.
    save = 'trap "" TERM; sleep 2 || sleep 2; echo saved >>events; sleep 2; exit 0'
    # Slurm may end the sleep before it signals the shell, which must then still be there.
    run = f"trap '{save}' TERM; echo up >>events; while :; do sleep 1 & wait; done"
    submitted = login.submit(RECIPE + f"    run: {run}\n")
    until(lambda: events(login) == ["up"] * 2)
    login.hpcjobs("cancel", submitted["run"]).ok()
    until(lambda: not login.sh("squeue -h"))
    log = Path(submitted["jobs"][0]["log"]).read_text()
    assert [line.split()[0] for line in events(login)[2:]] == ["saved", "saved", "node", "node", "last"], log
