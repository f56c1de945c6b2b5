import pytest
import torch

from hpcjobs import runtime
from hpcjobs.runtime import compat, devices
from hpcjobs.runtime.group import Group
from tests.runtime.gpu_stand_in import show_gpus

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("card", "version", "precision", "channels_last", "tf32", "fused", "compiles"),
    [
        ("k80", (1, 6), "fp32", False, False, False, False),
        ("k80", (2, 0), "fp32", False, False, False, False),
        ("p100", (2, 7), "fp32", False, False, True, False),
        ("t4", (1, 6), "fp16", False, False, False, False),
        ("t4", (2, 2), "fp16", True, False, False, True),
        ("v100", (2, 4), "fp32", False, False, True, True),
        ("a100", (2, 4), "fp32", True, True, True, True),
        ("h100", (2, 14), "bf16", True, True, True, True),
        ("mi250x", (2, 4), "fp32", False, False, True, True),
    ],
)
def test_each_card_gets_what_it_gains_from(monkeypatch, card, version, precision, channels_last, tf32, fused, compiles):
    show_gpus(monkeypatch, card)
    monkeypatch.setattr(compat, "VERSION", version)
    assert (compat.best_memory_format(GPU, precision) == torch.channels_last) == channels_last
    assert compat.has_tf32(GPU) == tf32
    assert ("fused" in compat.batched_sgd(GPU)) == fused
    assert (compat.why_not_compile(GPU) is None) == compiles


@pytest.mark.parametrize(("version", "option"), [((2, 4), "foreach"), ((2, 5), "fused")])
def test_1x1_filters_are_fused_only_where_torch_takes_their_strides(monkeypatch, version, option):
    monkeypatch.setattr(compat, "VERSION", version)
    assert compat.batched_sgd(GPU, has_1x1_filters=True) == {option: True}


def test_a_job_with_all_gpus_proves_each_and_ends_on_its_first(monkeypatch):
    show_gpus(monkeypatch, "p100", 4)
    activated = []
    monkeypatch.setattr(devices, "activate", activated.append)
    monkeypatch.setattr(Group, "join", lambda _group: None)
    monkeypatch.setenv("HPCJOBS_GPUS_PER_NODE", "4")
    job = runtime.start(all_gpus=True)
    assert [device.index for device in job.devices] == [0, 1, 2, 3]
    assert activated == job.devices[::-1]
    assert runtime.start().devices == [job.device] == [GPU]
