import functools
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from hpcjobs.runtime import compat
from hpcjobs.workloads.cifar.datasets import make_synthetic
from hpcjobs.workloads.cifar.presets import PRESETS
from tests.runtime.gpu_stand_in import show_gpus

SMALL = "--preset quick --batch-size 8"


def test_it_learns_synthetic_data_and_says_so(cifar, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCJOBS_RUN_DIR", str(tmp_path / "run"))
    result = cifar("--data synthetic --preset quick --batch-size 64 --max-steps 30")
    assert result.status == 0
    assert "precision fp32, because the device is a CPU" in result.out
    assert "data: SYNTHETIC" in result.out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    expected = {"format": 1, "data": "synthetic", "steps": 30, "precision": "fp32", "world_size": 1}
    assert {name: metrics[name] for name in expected} == expected
    assert 0.8 < metrics["accuracy"] <= 1
    assert metrics["images_per_second"] == pytest.approx(30 * 64 / metrics["train_seconds"], rel=0.02)


def test_the_quick_preset_has_sixty_steps_of_synthetic_data_to_give():
    quick = PRESETS["quick"]
    assert quick.epochs * (len(make_synthetic().train.labels) // quick.batch_size) >= 60


def test_the_learning_curve_has_accuracy_where_it_was_measured_and_measuring_changes_nothing(cifar, data):
    assert cifar(f"{SMALL} --epochs 3 --out plain").status == 0
    result = cifar(f"{SMALL} --epochs 3 --eval-epochs 1 --out measured")
    assert (result.status, "step 14/21: accuracy " in result.out) == (0, True), result.err
    plain, measured = (json.loads(Path(name, "metrics.json").read_text()) for name in ("plain", "measured"))
    points = [(point["step"], point["epoch"], "accuracy" in point) for point in measured["history"]]
    assert points == [(7, 1, True), (10, 1.4286, False), (14, 2, True), (20, 2.8571, False), (21, 3, True)]
    assert [sorted(point) for point in plain["history"][:-1]] == [["epoch", "loss", "step"]] * 2
    assert plain["history"][-1] == measured["history"][-1]
    assert plain["history"][-1]["accuracy"] == plain["accuracy"]
    assert plain["weights_sha256"] == measured["weights_sha256"]


def test_a_terminal_gets_a_bar_and_a_log_plain_lines(cifar, data, monkeypatch):
    plain = cifar(f"{SMALL} --epochs 3 --max-steps 20").out
    assert "\ncifar: step 10/20: loss " in plain
    assert "\r" not in plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    drawn = cifar(f"{SMALL} --epochs 3 --max-steps 20").out
    assert "\r\x1b[Kcifar: [##########..........] step 10/20: loss " in drawn
    assert " 0 s left\r\x1b[Kcifar: accuracy " in drawn


def test_compiling_is_skipped_with_a_note_where_it_cannot_work(cifar, data, monkeypatch):
    monkeypatch.setattr(compat, "why_not_compile", lambda _device: "it is too old")
    assert "not compiling: it is too old" in cifar(f"{SMALL} --max-steps 1 --compile true").out
    assert json.loads(Path("metrics.json").read_text())["compile"] is False


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="this torch has no torch.compile")
def test_a_compiler_failure_is_one_line(cifar, data, monkeypatch):
    def no_compiler(_graph, _inputs):
        raise RuntimeError("no working C++ compiler")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=no_compiler))
    result = cifar(f"{SMALL} --max-steps 1 --compile")
    assert result.status == 1
    assert "cifar: error: torch.compile failed: no working C++ compiler; fix: " in result.err


def test_resnet18_trains(cifar, data):
    torchvision = pytest.importorskip("torchvision")
    assert cifar(f"{SMALL} --model resnet18 --epochs 0.3").status == 0
    assert json.loads(Path("metrics.json").read_text())["steps"] == 2
    torchvision.models.resnet18(num_classes=10).load_state_dict(torch.load("weights.pt"))


def test_only_resnet18_needs_torchvision(cifar, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.models", None)
    assert cifar(f"{SMALL} --max-steps 1").status == 0
    assert "resnet18 needs torchvision" in cifar(f"{SMALL} --model resnet18").err


def test_bf16_on_a_t4_is_refused_before_any_data_is_touched(cifar, monkeypatch):
    show_gpus(monkeypatch, "t4")
    monkeypatch.setenv("HPCJOBS_GPUS_PER_NODE", "1")
    monkeypatch.setenv("HPCJOBS_PRECISION_ASKED", "bf16")
    message = "precision bf16 needs compute capability 8.0, and a Tesla T4 has 7.5; fix: use precision auto (fp16 here)"
    assert cifar("") == (1, "", f"cifar: error: {message}\n")
    assert os.listdir() == []


def test_a_job_that_sees_none_of_its_gpus_fails_unless_told_to_use_the_cpu(cifar, data, monkeypatch):
    show_gpus(monkeypatch, "t4", 0)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    refused = cifar(SMALL)
    assert refused.status == 1
    assert "should have a GPU (SLURM_JOB_GPUS=0)" in refused.err
    assert cifar(f"{SMALL} --max-steps 1 --device cpu").status == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--lr 1e30", 1, "the loss is not finite"),
        ("--batch-size 61", 1, "exceeds the 60 training images"),
        ("--batch-size 1 --model resnet18", 1, "--batch-size 2"),
        ("--precision fp16", 1, "fp16 needs a GPU"),
        ("--out data/cifar-10-batches-bin/test_batch.bin/out", 1, "cannot write to"),
        ("--data data/cifar-10-batches-bin/test_batch.bin", 1, "cannot be written there"),
        ("--epochs nan", 2, "'nan' is not a number above 0"),
        ("--max-steps 0", 2, "'0' is not a whole number above 0"),
        ("--loading stream", 2, "needs an HDF5 file"),
        ("--compile --strategy data-parallel", 2, "does not work with"),
        ("--data absent.h5", 1, "h5"),
        ("--data absent.h5 --download-only", 1, "cannot be downloaded"),
        ("--tf32 off", 2, "'off' is neither true nor false"),
        ("--model vgg", 2, "invalid choice"),
    ],
)
def test_an_expected_failure_is_one_line(cifar, data, arguments, status, message):
    result = cifar(f"{SMALL} {arguments}")
    assert result.status == status
    (line,) = result.err.splitlines()
    assert message in line
    assert "; fix: " in line
    assert os.listdir() == ["data"]
