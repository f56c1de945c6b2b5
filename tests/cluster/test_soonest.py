"""`free` and `--soonest` as an ordinary user, while a colleague fills a partition."""

from pathlib import Path

import pytest

from tests.support import header_of, on_every_slurm, until

JOB = "cluster: here.yaml\naccount: physics\ngpus: 1\ntime: 10m\nrun: hostname\n"


def occupy(login, *options):
    login.bob.run("sbatch", "-Q", "-o", "/dev/null", "-A", "physics", "-t", "120", *options, "--wrap=sleep 7000").ok()


def settle(login, running):
    """Until that many jobs run, and Slurm has looked at all others."""
    until(lambda: login.sh("squeue -h -t running -o %i | wc -l") == str(running))
    until(lambda: "None" not in login.sh("squeue -h -t pending -o %r").split())


@pytest.fixture
def busy(login):
    occupy(login, "-p", "legacy", "--gres=gpu:k80:2")
    occupy(login, "-p", "legacy", "--gres=gpu:p100:2")
    login.write("here.yaml", login.hpcjobs("cluster", "detect").ok().out)
    settle(login, running=2)
    return login


@on_every_slurm
def test_free_counts_what_a_job_could_have(busy):
    occupy(busy, "-p", "gpu", "-w", "ampere1", "--gres=gpu:1")
    occupy(busy, "-p", "scavenge", "-w", "ampere2", "--gres=gpu:1", "--mem=0")
    occupy(busy, "-p", "legacy", "--gres=gpu:1", "--array=1-3")
    occupy(busy, "-p", "legacy", "--gpus=p100:1")
    occupy(busy, "-p", "legacy", "--gres=gpu:1", "--hold")
    busy.root.sh("scontrol update node=turing1 state=drain reason=test")
    settle(busy, running=4)
    done = busy.hpcjobs("free", "--json").ok()
    assert done.err == ""
    assert {
        (row["partition"], row["gpu"]): (row["free"], row["total"], row["waiting"]) for row in done.json["gpus"]
    } == {
        ("legacy", "k80"): (0, 2, 3),
        ("legacy", "p100"): (0, 2, 4),
        ("debug", "t4"): (0, 1, 0),
        ("gpu", "a100"): (3, 8, 0),
        ("scavenge", "a100"): (3, 8, 0),
    }
    assert [row["note"] for row in done.json["gpus"] if row["partition"] == "gpu"] == ["account physics"]


@on_every_slurm
def test_with_legacy_full_a_job_starts_at_once_on_an_a100(busy):
    # Slurm's estimate counts this job's two days, although it is in nobody's way.
    occupy(busy, "-p", "gpu", "-N", "2", "-t", "2-0", "--dependency", busy.sh("squeue -h -o afterok:%i | head -1"))
    ended = busy.complete(JOB, "--soonest").ok()
    assert ended.log.startswith("ampere")
    assert "starts-sooner" not in ended.err

    # Where all take one script, Slurm chooses. It tries them in the order given.
    ended = busy.complete(f"{JOB}cpus: 2\nmemory: 2G\nprecision: fp32\n", "--soonest").ok()
    assert header_of((ended.folder / "job.sh").read_text())["partition"] == "gpu,debug,legacy"
    assert ended.log.startswith("ampere")


def test_a_free_card_that_torch_cannot_use_is_not_taken(login):
    occupy(login, "-p", "legacy", "--gres=gpu:p100:2", "-t", "60")
    occupy(login, "-p", "gpu", "--gres=gpu:4", "-N", "2")
    settle(login, running=2)
    submitted = login.submit("account: physics\ngpus: 1\ntime: 1h\ntorch: 2.4.1+cu121\nrun: hostname", "--soonest")
    assert [(each["gpus"], each["chosen"]) for each in submitted["ranking"] if each["wait"]] == [
        (["p100"], True),
        (["a100"], False),
    ]
    login.bob.sh("scancel -u bob -p legacy")
    assert Path(login.await_state(submitted["run"], "COMPLETED")["jobs"][0]["log"]).read_text() == "pascal1\n"
    assert login.ended(login.hpcjobs("rerun", submitted["run"], "--wait", "--json")).ok().log == "pascal1\n"


def test_submit_and_why_name_the_way_to_a_free_gpu(busy):
    busy.write("job.yaml", JOB)
    submitted = busy.hpcjobs("submit", "job.yaml", "--json").ok()
    run = submitted.json["run"]
    assert "would start now in partition gpu (A100)" in submitted.err
    until(lambda: busy.status(run)["jobs"][0]["reason"] == "Resources")
    waits, sooner = busy.hpcjobs("why", run, "--json", cwd="/").ok().json["causes"]
    assert "gpus.type" not in waits["fix"]
    assert (sooner["id"], sooner["cause"]) == ("starts-sooner", "The job would start now in partition gpu (A100).")
    cancel, resume = (command.split()[1:] for command in sooner["fix"].split("`")[1:4:2])
    busy.hpcjobs(*cancel).ok()
    busy.await_state(run, "CANCELLED")
    assert busy.ended(busy.hpcjobs(*resume, "--wait", "--json")).ok().log.startswith("ampere")
