import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from hpcjobs.runtime import JobError
from hpcjobs.workloads.cifar.assignment import assign_layers, check_layout, smallest_share
from hpcjobs.workloads.cifar.fast_net import fast_net
from hpcjobs.workloads.cifar.options import STRATEGIES
from hpcjobs.workloads.cifar.presets import PRESETS
from hpcjobs.workloads.cifar.strategies import Spread
from tests.runtime.launching import run_ranks
from tests.workloads.small_cifar import TRAINER

COMPARE = ("-m", "tests.workloads.compare_gradients")
SHORT = "--preset quick --batch-size 8 --max-steps 2"


@pytest.mark.parametrize("strategy", ["model-parallel", "ddp-model-parallel"])
@pytest.mark.parametrize("layers", [8, 10])
def test_layers_fill_every_device_in_order_and_evenly(strategy, layers):
    for devices in range(1, layers + 1):
        places = assign_layers(strategy, layers, devices)
        counts = [places.count(device) for device in range(devices)]
        assert places == sorted(places)
        assert (len(places), sum(counts)) == (layers, layers)
        assert 1 <= min(counts) <= max(counts) <= min(counts) + 1
    with pytest.raises(JobError, match=f"{layers} layers cannot fill the 16 GPUs"):
        assign_layers(strategy, layers, 16)


def test_copies_hold_all_layers_on_the_first_device():
    assert assign_layers("ddp", 8, 1) == assign_layers("data-parallel", 8, 4) == [0] * 8


@pytest.mark.parametrize(
    ("strategy", "working"),
    [
        ("ddp", {(1, 0), (1, 1), (1, 2), (4, 0), (4, 1), (4, 2)}),
        ("model-parallel", {(1, 0), (1, 2)}),
        ("ddp-model-parallel", {(1, 0), (1, 2), (4, 0), (4, 2)}),
        ("data-parallel", {(1, 0), (1, 2)}),
    ],
)
def test_a_layout_that_would_not_be_the_strategy_is_refused(strategy, working):
    for layout in ((world_size, gpus) for world_size in (1, 4) for gpus in (0, 1, 2)):
        if layout in working:
            check_layout(strategy, *layout)
        else:
            with pytest.raises(JobError, match=f"--strategy {strategy} "):
                check_layout(strategy, *layout)


@pytest.mark.parametrize("devices", [1, 2, 3, 4, 8])
def test_the_smallest_share_is_what_torch_would_scatter(devices):
    for batch_size in range(1, 40):
        chunks = torch.zeros(batch_size).chunk(devices)
        expected = len(chunks[-1]) if len(chunks) == devices else 0
        assert smallest_share("data-parallel", batch_size, 1, devices) == expected


@pytest.mark.parametrize(
    ("strategy", "world_size", "model"),
    [
        ("ddp", 2, "fast"),
        ("model-parallel", 1, "resnet18"),
        ("ddp-model-parallel", 2, "fast"),
        ("data-parallel", 1, "fast"),
    ],
)
def test_each_strategy_gives_the_gradients_of_one_device(strategy, world_size, model):
    for result in run_ranks(world_size, *COMPARE, "--strategy", strategy, "--model", model):
        assert result.status == 0, result.err
        assert float(result.out) < 1e-5


def test_activations_follow_the_layers_from_gpu_to_gpu():
    """Fake tensors compute nothing, but refuse to mix devices."""
    fake_tensors = pytest.importorskip("torch._subclasses.fake_tensor")
    if not torch.version.cuda:
        pytest.skip("fake GPU tensors need a CUDA build of torch")
    model = fast_net(PRESETS["quick"], 10, torch.randn(4, 3, 32, 32))
    gpus = [torch.device("cuda", index) for index in (2, 3)]
    job = SimpleNamespace(device=torch.device("cpu"), devices=gpus, precision="fp32", world_size=1)
    seen = []
    with fake_tensors.FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for layer in model:
            layer.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.device.index))
        logits = Spread(job, "model-parallel", model).for_training(torch.zeros(5, 3, 32, 32))
    assert seen == [2, 2, 2, 2, 3, 3, 3, 3]
    assert (logits.shape, logits.device) == ((5, 10), job.device)


def test_on_one_cpu_every_strategy_trains_the_same_weights(cifar, data):
    hashes = set()
    for strategy in STRATEGIES:
        assert cifar(f"{SHORT} --strategy {strategy}").status == 0
        metrics = json.loads(Path("metrics.json").read_text())
        assert (metrics["strategy"], metrics["devices_per_rank"]) == (strategy, 1)
        hashes.add(metrics["weights_sha256"])
    assert len(hashes) == 1


def test_a_one_process_strategy_refuses_two_ranks_in_one_line(data):
    first, second = run_ranks(2, *TRAINER, *SHORT.split(), "--strategy", "model-parallel")
    assert (first.status, second.status) == (1, 1)
    assert (first.err + second.err).count("cifar: error: ") == 1
    assert "--strategy ddp-model-parallel" in first.err
