import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.runtime.launching import REPOSITORY, ended, free_port, python, ranks, read_until, run_python
from tests.workloads.small_cifar import TRAINER

SHORT = "--preset quick --batch-size 8 --max-steps 4"
RELEASE = "d0cabe9"
WITH_THE_RELEASE = """
import os, sys
from hpcjobs.workloads.cifar import __main__ as trainer
assert trainer.__file__.startswith(os.environ["PYTHONPATH"])
assert trainer.main([*sys.argv[1:], "--out", "straight"]) == 0
os.environ["HPCJOBS_STOP_FILE"] = trainer.__file__
trainer.main(sys.argv[1:])
"""


def metrics(folder="."):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.fixture
def stopped(cifar, data, monkeypatch, tmp_path):
    """A run that was stopped after its first step."""
    monkeypatch.setenv("HPCJOBS_STOP_FILE", "stop")
    Path("stop").touch()
    assert cifar(SHORT).status == 0
    Path("stop").unlink()


def test_a_run_stopped_twice_ends_with_the_same_weights(data, tmp_path):
    world_size = 3  # From three ranks on, the order in which gradients are summed depends on DDP's buckets.
    trainer = ("-m", "tests.workloads.forked_ranks", "--preset", "quick", "--batch-size", "8", "--epochs", "10")
    stop, done = tmp_path / "stop", tmp_path / "done"
    job = {"WORLD_SIZE": world_size, "MASTER_ADDR": "127.0.0.1"}
    env = {**job, "HPCJOBS_RUN_DIR": "stopped", "HPCJOBS_STOP_FILE": stop, "HPCJOBS_DONE_FILE": done}
    assert run_python(*trainer, "--out", "straight", MASTER_PORT=free_port(), **job).status == 0

    stop.touch()
    assert run_python(*trainer, MASTER_PORT=free_port(), **env).status == 0
    stop.unlink()
    with python(*trainer, MASTER_PORT=free_port(), **env) as launcher:
        read_until(launcher, "step 10/70")
        launcher.terminate()
        assert ended(launcher).status == 0
    assert not done.exists()
    assert not Path("stopped/metrics.json").exists()

    assert run_python(*trainer, MASTER_PORT=free_port(), **env).status == 0
    assert done.exists()
    assert (metrics("stopped")["resumes"], metrics("stopped")["world_size"]) == (2, world_size)
    for name in ("weights_sha256", "accuracy", "steps"):
        assert metrics("stopped")[name] == metrics("straight")[name]
    curve = [point["step"] for point in metrics("stopped")["history"]]
    assert curve == sorted({1, *range(10, 71, 10), *curve})


def test_a_checkpoint_of_the_release_resumes_to_the_weights_of_the_release(cifar, data, tmp_path):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", RELEASE, "hpcjobs"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASE}; run `git fetch --unshallow`")
    Path("release").mkdir()
    subprocess.run(["tar", "x", "-C", "release"], input=archive.stdout, check=True)
    stopped = run_python("-c", WITH_THE_RELEASE, *SHORT.split(), PYTHONPATH=tmp_path / "release")
    assert stopped.status == 0, stopped.err
    assert "resuming at step 1 " in cifar(SHORT).out
    assert metrics().keys() > metrics("straight").keys()
    for name in ("weights_sha256", "accuracy", "accuracy_mirrored"):
        assert metrics()[name] == metrics("straight")[name]


def test_a_killed_run_resumes_from_its_last_periodic_checkpoint(data):
    endless = (*TRAINER, "--preset", "quick", "--batch-size", "8", "--epochs", "1e6")
    with python(*endless, "--checkpoint-seconds", "0.001") as trainer:
        read_until(trainer, "saved a checkpoint")
    with python(*endless) as trainer:
        read_until(trainer, "resuming at step")
        trainer.terminate()
        assert ended(trainer).status == 143


@pytest.mark.usefixtures("stopped")
def test_other_settings_are_refused_and_the_checkpoint_is_kept(cifar):
    result = cifar(f"{SHORT} --seed 1")
    assert result.status == 1
    assert "other settings (--seed was 0 and is now 1)" in result.err
    assert re.search(r"--data was cifar-10 with CRC \w{8} and is now synthetic", cifar(f"{SHORT} --data synthetic").err)
    assert "resuming at step 1 " in cifar(SHORT).out


@pytest.mark.usefixtures("stopped")
def test_a_damaged_checkpoint_is_no_fresh_start(cifar):
    Path("checkpoint.pt").write_bytes(b"damaged")
    result = cifar(SHORT)
    assert result.status == 1
    assert "checkpoint.pt is damaged" in result.err


@pytest.mark.usefixtures("stopped")
def test_a_finished_run_does_not_make_the_next_one_skip_training(cifar):
    cifar(SHORT)
    first = metrics()
    assert "resuming" not in cifar(SHORT).out
    assert (first["resumes"], metrics()["resumes"]) == (1, 0)
    assert metrics()["weights_sha256"] == first["weights_sha256"]
    assert cifar(f"{SHORT} --seed 1").status == 0
    assert metrics()["weights_sha256"] != first["weights_sha256"]


def test_the_survivor_of_a_dead_rank_says_so_without_a_traceback(data):
    with ranks(
        2, *TRAINER, "--preset", "quick", "--batch-size", "8", "--epochs", "1e6", "--checkpoint-seconds", "0.1"
    ) as tasks:
        read_until(tasks[0], "saved a checkpoint")
        tasks[1].kill()
        survivor = ended(tasks[0])
    assert survivor.status == 1
    assert "lost contact with another rank" in survivor.err
    assert "Traceback" not in survivor.err
