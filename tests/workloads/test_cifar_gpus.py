"""The trainer on real GPUs. Each test runs wherever there are enough of them, and otherwise skips, also in CI."""

import json
import os
from pathlib import Path

import pytest
import torch

from hpcjobs.runtime import compat
from tests.runtime.launching import run_python, run_ranks
from tests.workloads.small_cifar import TRAINER

# Read before the tests' isolation removes them: only the GPUs that the tests were given may be used.
OWN_GPUS = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
GPU_COUNT = torch.cuda.device_count() if torch.cuda.is_available() else 0
SYNTHETIC = ("--data", "synthetic", "--preset", "quick")

# Strategy, processes, GPUs.
LAYOUTS = [
    ("ddp", 1, 1),
    ("ddp", 2, 2),
    ("model-parallel", 1, 2),
    ("ddp-model-parallel", 2, 4),
    ("data-parallel", 1, 2),
]

STEPS_WITHOUT_WAITING = """
import torch
from hpcjobs import runtime
from hpcjobs.workloads.cifar import datasets, learner, models, options
with runtime.start(device="cuda") as job:
    flags, data = options.parse_options(["--preset", "quick"]), datasets.make_synthetic()
    trained = learner.Learner(job, flags, models.build_model(flags, data), data.train, 100)
    trained.step()
    torch.cuda.set_sync_debug_mode("error")
    for _ in range(5):
        trained.step()
    torch.cuda.set_sync_debug_mode("default")
"""


def need_gpus(count):
    if count > GPU_COUNT:
        pytest.skip(f"needs {count} GPU(s), and torch sees {GPU_COUNT}")


def on_gpus(gpus, processes, *arguments, **env):
    """Run on the first so many GPUs, and return each rank's output."""
    need_gpus(gpus)
    name = (
        "HIP_VISIBLE_DEVICES"
        if torch.version.hip and "CUDA_VISIBLE_DEVICES" not in OWN_GPUS
        else "CUDA_VISIBLE_DEVICES"
    )
    allowed = OWN_GPUS[name].split(",") if name in OWN_GPUS else [str(index) for index in range(GPU_COUNT)]
    env = {**OWN_GPUS, name: ",".join(allowed[:gpus]), "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1, **env}
    results = run_ranks(processes, *arguments, "--device", "cuda", LOCAL_WORLD_SIZE=processes, **env)
    assert [result.status for result in results] == [0] * processes, results
    return [result.out for result in results]


def metrics(folder="."):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.parametrize("model", ["fast", "resnet18"])
@pytest.mark.parametrize(("strategy", "processes", "gpus"), LAYOUTS)
def test_each_strategy_gives_the_gradients_of_the_cpu(strategy, processes, gpus, model):
    compare = ("-m", "tests.workloads.compare_gradients", "--strategy", strategy, "--model", model)
    assert max(float(out.splitlines()[-1]) for out in on_gpus(gpus, processes, *compare)) < 1e-5


@pytest.mark.parametrize(("strategy", "processes", "gpus"), LAYOUTS)
def test_each_strategy_learns_and_resumes_to_the_same_weights(strategy, processes, gpus):
    trainer = (gpus, processes, *TRAINER, *SYNTHETIC, "--strategy", strategy, "--deterministic")
    on_gpus(*trainer, "--out", "straight")
    Path("stop").touch()
    on_gpus(*trainer, HPCJOBS_STOP_FILE="stop")
    on_gpus(*trainer)
    assert (metrics()["resumes"], metrics()["devices_per_rank"]) == (1, gpus // processes)
    assert metrics()["accuracy"] > 0.8
    assert metrics()["weights_sha256"] == metrics("straight")["weights_sha256"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_each_precision_learns(precision):
    need_gpus(1)
    if precision == "bf16" and not (compat.HAS_BF16_AUTOCAST and torch.cuda.get_device_capability(0) >= (8, 0)):
        pytest.skip("bf16 needs compute capability 8.0 and torch 1.10")
    on_gpus(1, 1, *TRAINER, *SYNTHETIC, "--precision", precision)
    assert (metrics()["precision"], metrics()["device"]) == (precision, torch.cuda.get_device_name(0))
    assert metrics()["accuracy"] > 0.8


def test_a_compiled_model_learns():
    need_gpus(1)
    if compat.why_not_compile(torch.device("cuda", 0)):
        pytest.skip(compat.why_not_compile(torch.device("cuda", 0)))
    on_gpus(1, 1, *TRAINER, *SYNTHETIC, "--compile")
    assert metrics()["compile"]
    assert metrics()["accuracy"] > 0.8


def test_a_step_never_waits_for_the_device():
    need_gpus(1)
    if compat.VERSION < (2, 3):
        pytest.skip("before torch 2.3 the loss scaler waits")
    on_gpus(1, 1, "-c", STEPS_WITHOUT_WAITING)


def test_a_checkpoint_from_a_gpu_resumes_on_the_cpu(cifar):
    Path("stop").touch()
    on_gpus(1, 1, *TRAINER, *SYNTHETIC, "--max-steps", "4", HPCJOBS_STOP_FILE="stop")
    assert cifar(f"{' '.join(SYNTHETIC)} --max-steps 4").status == 0
    assert (metrics()["resumes"], metrics()["device"]) == (1, "CPU")


@pytest.mark.parametrize("loading", ["preload", "stream"])
def test_it_learns_from_hdf5(loading):
    need_gpus(1)
    pytest.importorskip("h5py")
    assert run_python("-m", "hpcjobs.workloads.hdf5", "--data", "synthetic").status == 0
    on_gpus(1, 1, *TRAINER, "--data", "synthetic.h5", "--preset", "quick", "--loading", loading)
    assert metrics()["accuracy"] > 0.8
