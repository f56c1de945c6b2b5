"""What makes the trainer fast on a GPU, tested against stand-ins, and the benchmarks that count its work."""

import json
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from hpcjobs.runtime import compat
from hpcjobs.workloads.cifar.learner import Learner
from hpcjobs.workloads.cifar.muon import Muon
from hpcjobs.workloads.cifar.optimising import muon_dtype
from hpcjobs.workloads.cifar.options import parse_options
from hpcjobs.workloads.cifar.tuning import tune_for
from tests.runtime.gpu_stand_in import show_gpus
from tests.runtime.launching import REPOSITORY

GPU = torch.device("cuda", 0)
FIRST_GPU = str(REPOSITORY / "benchmarks/cifar_first_gpu.py")

pytestmark = pytest.mark.skipif(compat.VERSION < (2, 3), reason="this torch batches no operators")


@pytest.fixture
def benchmark_total(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(REPOSITORY / "benchmarks" / name), run_name="__main__")
        return float(capsys.readouterr().out.splitlines()[-1].split()[1])

    return run


@pytest.mark.parametrize(("preset", "least", "most"), [("default", 0.1, 0.12), ("best", 0.28, 0.29)])
def test_a_preset_stays_within_its_budgets(benchmark_total, preset, least, most):
    assert least < benchmark_total("cifar_flops.py", "--preset", preset) <= most
    assert 100 < benchmark_total("cifar_operators.py", "--preset", preset) <= 220


@pytest.fixture
def backends(monkeypatch):
    cudnn = SimpleNamespace(deterministic=False, benchmark=False, allow_tf32=True)
    matmul = SimpleNamespace(allow_tf32=False)
    monkeypatch.setattr(torch, "backends", SimpleNamespace(cudnn=cudnn, cuda=SimpleNamespace(matmul=matmul)))
    return cudnn, matmul


@pytest.mark.parametrize(
    ("card", "flags", "deterministic", "autotuned"),
    [
        ("a100", "", True, False),
        ("k80", "--preset quick", True, False),
        ("a100", "--deterministic false", False, True),
        ("a100", "--preset best", False, True),
        ("a100", "--preset best --deterministic", True, False),
        ("mi250x", "", False, False),
        ("mi250x", "--deterministic true", True, False),
    ],
)
def test_determinism_follows_the_flag_then_the_preset_and_the_card(
    monkeypatch, backends, card, flags, deterministic, autotuned
):
    show_gpus(monkeypatch, card)
    tuning, (cudnn, _) = tune_for(GPU, parse_options(flags.split())), backends
    assert (tuning.deterministic, cudnn.deterministic, cudnn.benchmark) == (deterministic, deterministic, autotuned)
    assert any("--deterministic" in note for note in tuning.notes("bf16")) != deterministic


@pytest.mark.parametrize(
    ("card", "flags", "used"), [("a100", "", True), ("a100", "--tf32 false", False), ("t4", "", False)]
)
def test_tf32_is_announced_and_can_be_turned_off(monkeypatch, backends, card, flags, used):
    show_gpus(monkeypatch, card)
    tuning, (cudnn, matmul) = tune_for(GPU, parse_options(flags.split())), backends
    assert (tuning.tf32, matmul.allow_tf32, "TF32" in "".join(tuning.notes("fp32"))) == (used, used, used)
    assert cudnn.allow_tf32 == (not flags)
    assert (compat.best_memory_format(GPU, "fp32") == torch.channels_last) == used
    assert not tuning.notes("bf16")


def test_muon_uses_bf16_only_on_a_gpu_that_trains_in_it():
    jobs = [(GPU, "bf16"), (GPU, "fp16"), (GPU, "fp32"), (torch.device("cpu"), "bf16")]
    dtypes = [muon_dtype(SimpleNamespace(device=device, precision=precision)) for device, precision in jobs]
    assert dtypes == [torch.bfloat16, *[torch.float32] * 3]


def muon_update(dtype):
    torch.manual_seed(0)
    weights = [torch.randn(8, inputs, 3, 3).contiguous(memory_format=torch.channels_last) for inputs in (4, 8)]
    for weight in weights:
        weight /= weight.norm() / 8**0.5
        weight.grad = torch.randn_like(weight)
    before = torch.cat([weight.flatten() for weight in weights])
    Muon(weights, 0.24, 0.6, dtype).step()
    return torch.cat([weight.flatten() for weight in weights]) - before


def test_muon_in_bf16_is_close_to_fp32():
    exact = muon_update(torch.float32)
    assert 0 < (muon_update(torch.bfloat16) - exact).norm() / exact.norm() < 0.1


def test_muon_without_batched_operators_is_the_same(monkeypatch):
    batched = muon_update(torch.float32)
    monkeypatch.setattr(compat, "VERSION", (1, 6))
    assert torch.equal(muon_update(torch.float32), batched)


def test_muon_keeps_each_filter_on_its_own_gpu():
    """Fake tensors compute nothing, but refuse to mix devices."""
    fake_tensors = pytest.importorskip("torch._subclasses.fake_tensor")
    if not torch.version.cuda:
        pytest.skip("fake GPU tensors need a CUDA build of torch")
    with fake_tensors.FakeTensorMode():
        weights = [torch.empty(8, 4, 3, 3, device=f"cuda:{index}") for index in (0, 1)]
        for weight in weights:
            weight.grad = torch.empty_like(weight)
        muon = Muon(weights, 0.24, 0.6, torch.bfloat16)
        muon.grad_scale = muon.found_inf = torch.empty((), device=GPU)
        muon.step()
    velocities = [muon.state[weight]["momentum_buffer"] for weight in weights]
    assert [(each.device.index, each.dtype) for each in velocities] == [(0, torch.float32), (1, torch.float32)]


def test_the_first_step_at_each_image_size_is_warm_up_also_after_a_restart(cifar, data, monkeypatch):
    now, sides, learn = [0.0], set(), Learner.learn

    def slow_at_first(learner, images, labels):
        now[0] += 1 if images.shape[-1] in sides else 100
        sides.add(images.shape[-1])
        if learner.steps == 1:
            Path("stop").touch()
        return learn(learner, images, labels)

    monkeypatch.setattr(Learner, "learn", slow_at_first)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    command = "--preset quick --batch-size 4 --max-steps 10"
    with monkeypatch.context() as first_start:
        first_start.setenv("HPCJOBS_STOP_FILE", "stop")
        first_start.setattr("hpcjobs.runtime.Job.should_stop", lambda _job: Path("stop").exists())
        cifar(command)
    sides.clear()
    assert "4 images a second, apart from 400.0 s of warm-up" in cifar(command).out
    metrics = json.loads(Path("metrics.json").read_text())
    expected = {"resumes": 1, "train_seconds": 406, "warmup_seconds": 400, "steady_seconds": 6, "steady_steps": 6}
    assert {name: metrics[name] for name in expected} == expected


def test_a_run_of_one_step_has_no_steady_speed(cifar, data):
    assert cifar("--preset quick --batch-size 4 --max-steps 1").status == 0
    assert json.loads(Path("metrics.json").read_text())["steady_images_per_second"] is None


@pytest.mark.parametrize(
    ("card", "left_out"), [("h100", []), ("t4", ["default in bf16"]), ("p100", ["default in bf16", "best compiled"])]
)
def test_the_first_minutes_hold_all_that_the_card_can_do(monkeypatch, card, left_out):
    show_gpus(monkeypatch, card)
    trials = list(runpy.run_path(FIRST_GPU)["plan"](GPU, Path("data"), binary=True))
    assert [trial.name for trial in trials if trial.obstacle] == left_out
    trainings = [parse_options(trial.arguments[2:]) for trial in trials if "hpcjobs.workloads.cifar" in trial.arguments]
    assert [(each.device, each.max_steps) for each in trainings] == [("cuda", None)] * 5


def test_the_first_minutes_without_a_gpu_give_a_table_with_failures_and_omissions(data, monkeypatch, capsys):
    Path("first-gpu/quick-in-bf16").mkdir(parents=True)
    Path("first-gpu/quick-in-bf16/checkpoint.pt").write_text("damaged")
    monkeypatch.setattr(sys, "argv", [FIRST_GPU])
    assert runpy.run_path(FIRST_GPU)["main"]() == 1
    lines = capsys.readouterr().out.splitlines()
    rows = {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in lines if line.startswith("| "))}
    assert list(rows) == ["Run", "probe", "quick in fp32", "quick in bf16", "baseline"]
    accuracy = json.loads(Path("first-gpu/quick-in-fp32/metrics.json").read_text())["accuracy"]
    assert rows["quick in fp32"][0].startswith(f"{accuracy:.2%}; ")
    assert (rows["probe"][0], rows["baseline"][1]) == ("pass", "4")
    assert "**failed** with status 1: cifar: error: checkpoint " in rows["quick in bf16"][0]
    left_out = [line[11:].partition(":")[0] for line in lines if line.startswith("- Left out ")]
    assert left_out == ["quick in fp16", "best", "best compiled", "GPU tests"]
